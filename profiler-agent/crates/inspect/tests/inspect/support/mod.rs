//! Making files, and looking at their rules.

pub mod differential;
pub mod image;
pub mod listing;
pub mod mutation;
pub mod replay;
pub mod rules;
pub mod tools;
