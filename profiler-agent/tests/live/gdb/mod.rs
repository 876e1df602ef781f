//! Our unwinder against gdb's, on real programs under load that are stopped at random moments.

mod compare;
mod host_only;
mod session;
mod unwinder;
