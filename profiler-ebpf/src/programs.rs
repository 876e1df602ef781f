//! The programs that take stacks, in a variant for each set of runtimes.
//!
//! The verifier takes tens of milliseconds for each runtime. So the agent starts with the variants
//! that know none, and changes when it must.

use core::ffi::c_void;

use profiler_common::runtime::{self, Kind};

use crate::{events, sleeps, timer};

macro_rules! program {
    ($section:literal, $module:ident::$source:ident, $variant:ident, $kinds:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($source), "_", stringify!($variant)))]
            #[unsafe(link_section = $section)]
            fn $source(context: *mut c_void) -> u32 {
                $module::$source::<{ $kinds }>(context);
                // Zero keeps perf from writing a sample of its own.
                0
            }
        };
    };
}

macro_rules! every_source {
    ($variant:ident, $kinds:expr) => {
        program!("perf_event", timer::sample, $variant, $kinds);
        program!("perf_event", events::counter, $variant, $kinds);
        program!("raw_tp", events::tracepoint, $variant, $kinds);
        program!("raw_tp", sleeps::switch, $variant, $kinds);
    };
}
every_source!(native, runtime::NONE);
every_source!(all, runtime::ALL);

macro_rules! timer_alone {
    ($($module:ident::$runtime:ident,)*) => {
        $(program!("perf_event", timer::sample, $module, Kind::$runtime.bit());)*
    };
}
profiler_common::with_runtimes!(timer_alone);
