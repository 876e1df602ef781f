//! The answers that rank stacks, functions and labels.

use profiler_store::query::{self, Neighbours};
use profiler_store::{Call, HotFunctions, Stack, Stacks, Weight, label};
use tonic::Status;

use super::request::{DEFAULT_LIMIT, invalid, limit};
use super::{Context, Question, failed, fit, labels};
use crate::api;

const STACK_BYTES: usize = 1 << 20;
const DEFAULT_LABELS: u32 = 1000;
const STACK_LABELS: [&str; 2] = [label::SERVICE_NAME, label::PROCESS];

impl Question for api::HotStacksRequest {
    const METHOD: &str = "HotStacks";
    type Answer = api::HotStacksResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        let selection = context.selection("selection", self.selection)?;
        let limit = limit(self.limit, DEFAULT_LIMIT)?;
        let hottest = (context.source).hottest(&selection, &STACK_LABELS, limit, context.budget);
        let hottest = hottest.map_err(failed)?;
        let (all, total) = (
            Stacks::new(&hottest.profile, &STACK_LABELS),
            hottest.coverage.total,
        );
        let stacks = all.stacks.iter().map(|one| stack(&all, one, total));
        let stacks = fit(context.list_bytes, stacks);
        let listed = all.stacks[..stacks.len()].iter().map(|stack| stack.weight);
        Ok(api::HotStacksResponse {
            total: Some(total.into()),
            other: Some((total - listed.sum()).into()),
            stack_count: hottest.count as u64,
            stacks,
            coverage: context.coverage(&hottest.coverage),
        })
    }
}

fn stack(all: &Stacks, stack: &Stack, total: Weight) -> api::Stack {
    let calls = stack.calls.iter().map(|&call| &all.calls[call as usize]);
    let frames = fit(STACK_BYTES, calls.map(api::Frame::from));
    let truncated = if frames.len() < stack.calls.len() {
        "too large to send"
    } else {
        stack.truncated.as_deref().unwrap_or_default()
    };
    api::Stack {
        labels: labels(&stack.labels),
        frames,
        truncated: truncated.to_owned(),
        weight: Some(stack.weight.into()),
        share: stack.weight.share_of(total),
    }
}

impl Question for api::HotFunctionsRequest {
    const METHOD: &str = "HotFunctions";
    type Answer = api::HotFunctionsResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        let selection = context.selection("selection", self.selection)?;
        let grouping = api::Grouping::try_from(self.grouping);
        let grouping = grouping.map_err(|error| invalid("grouping", error))?.into();
        let limit = limit(self.limit, DEFAULT_LIMIT)?;
        let found =
            HotFunctions::query(context.source, &selection, grouping, limit, context.budget);
        let (found, coverage) = found.map_err(failed)?;
        let list = |functions: &[_]| fit(context.list_bytes / 2, functions.iter().map(Into::into));
        Ok(api::HotFunctionsResponse {
            functions: list(&found.overall),
            own_functions: list(&found.own),
            total: Some(found.total.into()),
            function_count: found.count as u64,
            coverage: context.coverage(&coverage),
        })
    }
}

impl Question for api::CallsRequest {
    const METHOD: &str = "Calls";
    type Answer = api::CallsResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        let selection = context.selection("selection", self.selection)?;
        if self.function.is_empty() {
            return Err(invalid("function", "it must name a function"));
        }
        let limit = limit(self.limit, DEFAULT_LIMIT)?;
        let found = Neighbours::query(context.source, &selection, &self.function, context.budget);
        let (found, coverage) = found.map_err(failed)?;
        let list = |neighbours: &[(Call, Weight)]| {
            let neighbours = neighbours.iter().map(|(call, weight)| api::Neighbour {
                frame: Some(call.into()),
                weight: Some((*weight).into()),
            });
            fit(context.list_bytes / 2, neighbours.take(limit))
        };
        Ok(api::CallsResponse {
            callers: list(&found.callers),
            callees: list(&found.callees),
            self_weight: Some(found.self_weight.into()),
            total_weight: Some(found.total_weight.into()),
            total: Some(coverage.total.into()),
            caller_count: found.callers.len() as u64,
            callee_count: found.callees.len() as u64,
            coverage: context.coverage(&coverage),
        })
    }
}

impl Question for api::LabelNamesRequest {
    const METHOD: &str = "LabelNames";
    type Answer = api::LabelNamesResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        let found = label_texts(context, self.selection, None, self.limit)?;
        Ok(api::LabelNamesResponse {
            names: found.values,
            name_count: found.value_count,
            coverage: found.coverage,
        })
    }
}

impl Question for api::LabelValuesRequest {
    const METHOD: &str = "LabelValues";
    type Answer = api::LabelValuesResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        if self.name.is_empty() {
            return Err(invalid("name", "it must name a label"));
        }
        label_texts(context, self.selection, Some(&self.name), self.limit)
    }
}

fn label_texts(
    context: &Context,
    selection: Option<api::Selection>,
    name: Option<&str>,
    most: u32,
) -> Result<api::LabelValuesResponse, Status> {
    let selection = context.selection("selection", selection)?;
    let limit = limit(most, DEFAULT_LABELS)?;
    let found = query::labels(context.source, &selection, name, context.budget);
    let (found, coverage) = found.map_err(failed)?;
    let texts = found.iter().map(|(text, weight)| api::LabelText {
        text: text.to_string(),
        weight: Some((*weight).into()),
    });
    Ok(api::LabelValuesResponse {
        values: fit(context.list_bytes, texts.take(limit)),
        value_count: found.len() as u64,
        coverage: context.coverage(&coverage),
    })
}
