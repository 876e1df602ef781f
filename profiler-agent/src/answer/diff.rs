//! The answer that compares two selections.

use profiler_store::Source;
use profiler_store::query::{Diff, FunctionChange};
use tonic::Status;

use super::request::{DEFAULT_LIMIT, invalid, limit};
use super::{Context, Question, failed, fit};
use crate::api;

impl Question for api::DiffRequest {
    const METHOD: &str = "Diff";
    type Answer = api::DiffResponse;

    fn answer(self, context: &Context) -> Result<Self::Answer, Status> {
        diff(self, context.source, context)
    }
}

/// The first side is in `earlier`, and the second in the context's source.
pub fn diff(
    request: api::DiffRequest,
    earlier: &dyn Source,
    context: &Context,
) -> Result<api::DiffResponse, Status> {
    let first = Context {
        source: earlier,
        ..*context
    };
    let before = first.selection("before", request.before)?;
    let after = context.selection("after", request.after)?;
    let was = first.profile_type("before", &before.profile_type)?;
    let is = context.profile_type("after", &after.profile_type)?;
    if was != is {
        let (was, is) = (was.title(), is.title());
        let problem = format!("{is} cannot be compared with the {was} of the first side");
        return Err(invalid("after.profile_type", problem));
    }
    let measure = api::Measure::try_from(request.measure);
    let measure = measure.map_err(|error| invalid("measure", error))?.into();
    let limit = limit(request.limit, DEFAULT_LIMIT)?;
    let sides = [(earlier, &before), (context.source, &after)];
    let diff = Diff::query(sides, measure, context.budget).map_err(failed)?;

    let functions = diff.functions.iter().map(|function| api::FunctionChange {
        function: api::cut(&function.name),
        kernel: function.kernel,
        self_change: Some(function.self_change.into()),
        total_change: Some(function.total_change.into()),
    });
    let is_significant = |function: &&FunctionChange| {
        let changes = [function.self_change, function.total_change];
        changes
            .iter()
            .any(|change| change.shift(measure).significant)
    };
    Ok(api::DiffResponse {
        functions: fit(context.list_bytes, functions.take(limit)),
        overall: Some(diff.overall.into()),
        largest_rise: diff.largest_rise,
        function_count: diff.functions.len() as u64,
        significant_count: diff.functions.iter().filter(is_significant).count() as u64,
        before_coverage: context.coverage(&diff.coverage[0]),
        after_coverage: context.coverage(&diff.coverage[1]),
    })
}
