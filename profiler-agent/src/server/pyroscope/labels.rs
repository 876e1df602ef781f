//! The answers about what is held: types, labels and times.

use std::collections::BTreeSet;

use profiler_store::{Labels, query};
use tonic::Status;

use super::request::{MILLISECOND, Target, pairs};
use super::view::{SERVICE_LABEL, View, stored_label};
use super::{querier, types};
use crate::answer::{Context, failed, invalid};

/// What a label of a listed set takes in memory, here and in the response.
const LABEL_BYTES: usize = 256;

/// For any range, since Grafana's health check asks about 1970.
pub fn profile_types(context: &Context) -> Result<querier::ProfileTypesResponse, Status> {
    let types = View::all(context)?.into_iter().map(|view| {
        let id = view.id();
        let [name, sample_type, sample_unit, period_type, period_unit] = view.parts;
        types::ProfileType {
            id,
            name,
            sample_type,
            sample_unit,
            period_type,
            period_unit,
        }
    });
    Ok(querier::ProfileTypesResponse {
        profile_types: types.collect(),
    })
}

/// `takes_any` is whether the client can quote a name such as `k8s.pod.name`.
pub fn names(
    request: types::LabelNamesRequest,
    takes_any: bool,
    context: &Context,
) -> Result<types::LabelNamesResponse, Status> {
    let mut names = BTreeSet::new();
    for target in Target::matching(&request.matchers, (request.start, request.end), context)? {
        let stored = texts(&target, None, context)?;
        if !stored.is_empty() {
            names.extend(target.view.labels().keys().map(ToString::to_string));
            names.extend(stored.into_iter().chain([SERVICE_LABEL.to_owned()]));
        }
    }
    let is_plain = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    names.retain(|name| takes_any || is_plain(name));
    Ok(types::LabelNamesResponse {
        names: names.into_iter().collect(),
    })
}

pub fn values(
    request: types::LabelValuesRequest,
    context: &Context,
) -> Result<types::LabelValuesResponse, Status> {
    if request.name.is_empty() {
        return Err(invalid("name", "it must name a label"));
    }
    let mut values = BTreeSet::new();
    for target in Target::matching(&request.matchers, (request.start, request.end), context)? {
        match target.view.labels().get(&*request.name) {
            None => values.extend(texts(&target, Some(stored_label(&request.name)), context)?),
            Some(_) if texts(&target, None, context)?.is_empty() => {}
            Some(value) => values.extend([value.to_string()]),
        }
    }
    Ok(types::LabelValuesResponse {
        names: values.into_iter().collect(),
    })
}

fn texts(target: &Target, name: Option<&str>, context: &Context) -> Result<Vec<String>, Status> {
    let found = query::labels(context.source, &target.selection, name, context.budget);
    let texts = found.map_err(failed)?.0.into_iter();
    Ok(texts.map(|(text, _)| text.to_string()).collect())
}

pub fn sets(
    request: querier::SeriesRequest,
    context: &Context,
) -> Result<querier::SeriesResponse, Status> {
    let wanted = Some(&*request.label_names).filter(|names| !names.is_empty());
    let (mut sets, mut bytes) = (BTreeSet::<Labels>::new(), 0);
    for target in Target::matching(&request.matchers, (request.start, request.end), context)? {
        let Target { view, selection } = &target;
        let found = (context.source).totals(selection, None, context.budget, &mut |step| {
            for (stored, _) in &step.weights {
                let labels = view.series_labels(stored, wanted);
                let size = labels.len() * LABEL_BYTES;
                bytes += if sets.insert(labels) { size } else { 0 };
            }
            context.budget.check(bytes)
        });
        found.map_err(failed)?;
    }
    let sets = sets.iter().map(|set| types::Labels { labels: pairs(set) });
    Ok(querier::SeriesResponse {
        labels_set: sets.collect(),
    })
}

pub fn stats(context: &Context) -> Result<types::GetProfileStatsResponse, Status> {
    let mut oldest = context.now;
    for target in Target::matching(&[], (0, 0), context)? {
        let held = context.source.held(&target.selection).map_err(failed)?;
        oldest = held.map_or(oldest, |held| held.start_unix_nanos.min(oldest));
    }
    // The agent is sampling now, so Drilldown has no need of its page on how to send data.
    Ok(types::GetProfileStatsResponse {
        data_ingested: true,
        oldest_profile_time: oldest / MILLISECOND,
        newest_profile_time: context.now / MILLISECOND,
    })
}
