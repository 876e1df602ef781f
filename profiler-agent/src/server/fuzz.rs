//! See [`crate::fuzz`].

use axum::http::{HeaderValue, Request};
use profiler_store::{Budget, Source};
use prost::Message;
use tonic::Status;

use super::page::requests::{self, Request as PageRequest};
use super::{auth, connect, origin, pyroscope};
use crate::answer::{Context, Question};
use crate::api;

/// A request for `path` without its first slash. A call's `body` is JSON if it starts with a brace.
pub fn request(path: &str, body: &[u8], source: &dyn Source, now: i64) {
    let budget = Budget {
        memory_bytes: Some(64 << 20),
        ..Budget::default()
    };
    let context = &Context {
        now,
        ..Context::new(source, &budget)
    };
    let converted = body.starts_with(b"{").then(|| to_binary(path, body));
    let binary = converted.flatten().unwrap_or_else(|| body.into());
    let call = Call(&binary, context);
    match path.split_once('/') {
        Some(("profiler.v1.Profiler", method)) => match method {
            "HotStacks" => call.to(api::HotStacksRequest::answer),
            "HotFunctions" => call.to(api::HotFunctionsRequest::answer),
            "Calls" => call.to(api::CallsRequest::answer),
            "FlameGraph" => call.to(api::FlameGraphRequest::answer),
            "TimeSeries" => call.to(api::TimeSeriesRequest::answer),
            "Diff" => call.to(api::DiffRequest::answer),
            "LabelNames" => call.to(api::LabelNamesRequest::answer),
            "LabelValues" => call.to(api::LabelValuesRequest::answer),
            _ => call.to(api::PprofRequest::answer),
        },
        Some(("page", "labels")) => page::<requests::Labels>(body, context),
        Some(("page", "stacks")) => page::<requests::Paths>(body, context),
        Some(("page", _)) => page::<requests::Series>(body, context),
        Some((_, method)) => pyroscope::fuzz::request(method, call),
        None => {}
    }
}

/// A message in binary, and what to answer it from.
pub struct Call<'a>(pub &'a [u8], pub &'a Context<'a>);

impl Call<'_> {
    pub fn to<Q: Message + Default, A>(self, answer: fn(Q, &Context) -> Result<A, Status>) {
        if let Ok(question) = Q::decode(self.0) {
            let _ = answer(question, self.1);
        }
    }
}

fn page<R: PageRequest>(body: &[u8], context: &Context) {
    if let Ok(request) = serde_json::from_slice::<R>(body) {
        let _ = request.answer(context);
    }
}

/// As Connect translates it.
pub fn to_binary(path: &str, json: &[u8]) -> Option<Vec<u8>> {
    let (service, method) = path.split_once('/')?;
    let method = connect::unary_method(service, method).ok()?;
    connect::from_json(method.input(), json).ok()
}

/// As the value of each header that we read ourselves.
pub fn headers(value: &[u8]) {
    let Ok(value) = HeaderValue::from_bytes(value) else {
        return;
    };
    let mut request = Request::default();
    for name in ["accept-encoding", "authorization", "host"] {
        request.headers_mut().insert(name, value.clone());
    }
    auth::offered(request.headers());
    connect::takes_gzip(request.headers());
    origin::is_by_other_name(&request, &[]);
}
