//! Bytes of an executable file in, facts and unwind rules out.
//!
//! The bytes come from any container on the host, so only the confined worker hands this crate a file.
//! Any input gives a result or an error, in time and memory that grow no faster than its size.
//! Files of both architectures can be read on either.
#![forbid(unsafe_code)]

mod code;
mod elf;
mod facts;
mod go;
pub mod names;
mod rules;
pub mod runtime;

pub use code::{Class, Disassembled, disassemble};
pub use elf::Error;
pub use facts::{BuildId, Facts, Machine, Segment, describe};
pub use go::{GoTable, SourceFrame};
pub use rules::{Chunk, Source, SourceSurvey, Survey, compile_rule, compile_rules, survey};
