//! What the BPF program and the agent share: the records that pass between them, and the step
//! that unwinds one frame.
//!
//! This crate is compiled for BPF too. So it does not allocate, never panics, and inlines whatever
//! the BPF program calls, which keeps every bound visible to the kernel's verifier.
#![no_std]
#![forbid(unsafe_code)]

pub mod abi;
pub mod runtime;
pub mod thinning;
pub mod unwind;
