//! The stream of closed windows.

use std::ops::Range;
use std::sync::Arc;

use profiler_store::{Selection, WINDOW_NANOS, window_start};
use tokio::sync::{Semaphore, mpsc};
use tonic::Status;
use tonic::codegen::tokio_stream::wrappers::ReceiverStream;

use super::queries::Queries;
use crate::answer::{Context, Question, failed};
use crate::api::{self, selection::Since};

/// Each costs two queries a window.
const MAX_WATCHERS: usize = 16;

type Reply = Result<api::WatchResponse, Status>;
pub type Windows = ReceiverStream<Reply>;

pub struct Watchers(Arc<Semaphore>);

impl Watchers {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_WATCHERS).into())
    }

    pub async fn add(
        &self,
        queries: Queries,
        request: api::WatchRequest,
    ) -> Result<Windows, Status> {
        let place = self.0.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("{MAX_WATCHERS} clients are watching already"))
        })?;
        let asked = request.clone();
        let range = queries.run(move |context| {
            let selection = asked.selection.clone().unwrap_or_default();
            let (has_start, has_end) = (selection.since.is_some(), selection.end.is_some());
            let range = context
                .selection("selection", Some(selection))?
                .window_range();
            // Finds what else is wrong with the request before the first window does.
            window(&asked, 0..1, context)?;
            let start = if has_start {
                range.start
            } else {
                window_start(context.now)
            };
            Ok(start..if has_end { range.end } else { i64::MAX })
        });
        let range = range.await?;
        let (replies, stream) = mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                () = replies.closed() => {}
                ended = follow(&queries, request, range, &replies) => {
                    if let Err(status) = ended {
                        // The client may have left.
                        let _ = replies.send(Err(status)).await;
                    }
                }
            }
            drop(place);
        });
        Ok(stream.into())
    }
}

/// Reads from the store, so a slow client misses nothing and holds nothing up.
async fn follow(
    queries: &Queries,
    request: api::WatchRequest,
    Range { mut start, end }: Range<i64>,
    replies: &mpsc::Sender<Reply>,
) -> Result<(), Status> {
    let mut open_window = queries.archive.heartbeat();
    let mut last_open = i64::MIN;
    while start < end {
        let open = *open_window.borrow_and_update();
        if std::mem::replace(&mut last_open, open) > open {
            // The clock has been set back.
            start = start.min(open);
        }
        let closed = start..open.min(end);
        if closed.is_empty() {
            let beat = open_window.changed().await;
            beat.map_err(|_| Status::unavailable("the agent is stopping"))?;
            continue;
        }
        let request = request.clone();
        let reply;
        (reply, start) = queries
            .run(move |context| first_window(&request, closed, context))
            .await?;
        if let Some(reply) = reply
            && replies.send(Ok(reply)).await.is_err()
        {
            break;
        }
    }
    Ok(())
}

/// The first window held in `range`, unless it was not observed, and where to look for the next.
fn first_window(
    request: &api::WatchRequest,
    range: Range<i64>,
    context: &Context,
) -> Result<(Option<api::WatchResponse>, i64), Status> {
    let selection = context.selection("selection", during(request, range.clone()))?;
    let held = |selection| context.source.held(selection).map_err(failed);
    let Some(first) = held(&selection)? else {
        return Ok((None, range.end));
    };
    let start = first.start_unix_nanos.max(range.start);
    let range = start..start + WINDOW_NANOS;
    let narrowed = Selection {
        range: range.clone(),
        ..selection.clone()
    };
    let next = held(&narrowed)?.map_or(range.end, |held| held.end_unix_nanos.max(range.end));
    let reply = window(request, range, context)?;
    let coverage = reply
        .stacks
        .as_ref()
        .and_then(|stacks| stacks.coverage.as_ref());
    let observed = coverage.and_then(|coverage| coverage.observed);
    Ok((
        observed
            .is_some_and(|time| api::nanos(time) > 0)
            .then_some(reply),
        next,
    ))
}

fn during(request: &api::WatchRequest, range: Range<i64>) -> Option<api::Selection> {
    Some(api::Selection {
        since: Some(Since::Start(api::timestamp(range.start))),
        end: Some(api::timestamp(range.end)),
        ..request.selection.clone().unwrap_or_default()
    })
}

fn window(request: &api::WatchRequest, range: Range<i64>, context: &Context) -> Reply {
    let (selection, limit) = (during(request, range), request.limit);
    let half = Context {
        list_bytes: context.list_bytes / 2,
        ..*context
    };
    let functions = api::HotFunctionsRequest {
        selection: selection.clone(),
        limit,
        ..Default::default()
    };
    Ok(api::WatchResponse {
        stacks: Some(api::HotStacksRequest { selection, limit }.answer(&half)?),
        functions: Some(functions.answer(&half)?),
    })
}
