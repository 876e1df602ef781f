//! See [`crate::fuzz`].

use super::render::{Parameters, render, render_diff};
use super::{labels, pprof, querier, series, stacks};
use crate::server::fuzz::Call;

pub fn request(method: &str, call: Call) {
    let parameters = || Parameters(form_urlencoded::parse(call.0).into_owned().collect());
    match method {
        "render" => drop(render(&parameters(), call.1)),
        "render-diff" => drop(render_diff(&parameters(), call.1)),
        "LabelNames" => call.to(|request, context| labels::names(request, false, context)),
        "LabelValues" => call.to(labels::values),
        "Series" => call.to(labels::sets),
        "SelectMergeStacktraces" => call.to(stacks::merge),
        "SelectSeries" => call.to(series::select),
        "Diff" => call.to(stacks::diff),
        _ => call.to(|request: querier::SelectMergeProfileRequest, context| {
            pprof::message(&request.into(), context)
        }),
    }
}
