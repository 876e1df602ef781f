//! What to do about each reason for which a stack stops short.

use profiler_common::unwind::Ending;

pub fn remedy_for(ending: Ending) -> &'static str {
    match ending {
        Ending::Root => "Nothing is missing",
        Ending::NoUnwindData => "Build it with -fasynchronous-unwind-tables, and keep .eh_frame",
        Ending::DamagedUnwindData => "Reinstall or rebuild it",
        Ending::UnsupportedRule | Ending::UnknownRegister => {
            "The profiler cannot follow its rules: report the module and the address"
        }
        Ending::NoFramePointer => "Have its generator keep frame pointers",
        Ending::BadReturnAddress => "Check the .cfi directives of its assembly",
        Ending::UnreadableStack => "Record for longer, so that the kernel has its rules",
        Ending::TooDeep => "The 1024 frames nearest the leaf are kept",
        Ending::RulesNotLoaded => "Lower --frequency",
        Ending::StaleMapping => "This passes once the kernel knows the new library",
        Ending::FileGone => "Run as root, and keep the file until its process has ended",
        Ending::UnreadableFile => "Reinstall or rebuild it for this architecture",
        Ending::ProcessGone => "Run as root, and start recording before the process starts",
        Ending::Process32Bit => "Use a 64-bit build",
        Ending::RuntimeNotAttached => {
            "This passes once the profiler has attached: record for longer"
        }
        Ending::WokeEarly => "A few are expected. Many mean that the profiler lacks CPU time",
        Ending::InProbe => "Record while nothing traces the process",
        Ending::BadRuntimeFrame => {
            "A few are expected. If there are many, report the runtime's version"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_row_for_each_reason() {
        let manual = include_str!("../../../docs/doctor.md");
        for ending in Ending::ALL.iter().filter(|&&ending| ending != Ending::Root) {
            let row = format!("| `{}` | `{}` |", ending.reason(), ending.name());
            assert!(manual.contains(&row), "docs/doctor.md lacks {row}");
        }
    }
}
