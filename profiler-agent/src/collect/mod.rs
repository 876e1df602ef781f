//! The pipeline from the kernel's samples to named, labelled profiles.

mod health;
mod settings;

pub use health::Health;
pub use settings::{MAX_FREQUENCY, Scope, Settings};
