//! What one query may spend.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("the query was cancelled")]
    Cancelled,
    #[error("the query ran out of time: shorten the range, or narrow the selector")]
    Timeout,
    #[error("the query needs more than {} MiB: shorten the range, or narrow the selector", .0 >> 20)]
    Memory(usize),
    #[error("cannot read the history: {0}")]
    Io(#[from] io::Error),
}

/// The default has no limits.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    pub deadline: Option<Instant>,
    /// The most that a query may accumulate, beside the one block that it is reading.
    pub memory_bytes: Option<usize>,
    /// Set this to stop the query.
    pub cancelled: Arc<AtomicBool>,
}

impl Budget {
    /// Fails if a query that holds `bytes` must stop.
    pub fn check(&self, bytes: usize) -> Result<(), QueryError> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(QueryError::Cancelled);
        }
        if self.deadline.is_some_and(|end| Instant::now() >= end) {
            return Err(QueryError::Timeout);
        }
        match self.memory_bytes {
            Some(limit) if bytes > limit => Err(QueryError::Memory(limit)),
            _ => Ok(()),
        }
    }
}
