//! What to say of a module's names, and of its lines and inlined frames.

use std::path::{Path, PathBuf};

use profiler_inspect::names::SymbolTable;
use profiler_inspect::names::dwarf::Damage;
use profiler_store::Module;

use super::package::debug_package;
use super::{Finding, replace};
use crate::symbolize::{Contents, DwarfState, Lookup, Provenance, Verdict, Wanted};

const NAMES: &str = "names";
const LINES: &str = "lines";

struct Case<'a> {
    module: &'a Module,
    package: Option<&'a str>,
    contents: &'a Contents,
    lookups: &'a [Lookup],
    /// The search for its separate debug file, if one was needed.
    debug: Option<&'a Lookup>,
}

pub fn judge(provenance: &Provenance, module: &Module, package: Option<&str>) -> Vec<Finding> {
    let Some(contents) = &provenance.contents else {
        let detail = "its symbols cannot be read within the worker's limits";
        return vec![Finding::warning(NAMES, detail, replace(package))];
    };
    let lookups = &provenance.lookups[..];
    let debug = lookups
        .iter()
        .find(|lookup| matches!(lookup.wanted, Wanted::Debug { .. }));
    let case = Case {
        module,
        package,
        contents,
        lookups,
        debug,
    };
    vec![case.names(), case.lines()]
}

impl Case<'_> {
    fn names(&self) -> Finding {
        let Contents {
            is_go,
            symbols,
            dwarf,
            ..
        } = self.contents;
        if *is_go {
            let others = match symbols.contains(&SymbolTable::Full) {
                true => ", and .symtab for any C code",
                false => ". It is stripped, so any C code in it lacks names",
            };
            return Finding::ok(NAMES, format!("Go's function table{others}"));
        }
        let partial = self.debug.and_then(|debug| debug.judged(Verdict::Partial));
        let detail = if symbols.contains(&SymbolTable::Full) {
            return Finding::ok(
                NAMES,
                format!(".symtab{}", place(self.debug_file().or(partial))),
            );
        } else if symbols.contains(&SymbolTable::MiniDebugInfo) {
            return Finding::ok(NAMES, "MiniDebugInfo");
        } else if *dwarf == DwarfState::Sound {
            return Finding::ok(NAMES, format!("DWARF{}", place(self.debug_file())));
        } else if symbols.is_empty() {
            "it is stripped, so its frames have no names"
        } else {
            "it is stripped, so only exported functions have names, from .dynsym"
        };
        Finding::warning(NAMES, detail, self.supply_debug_file("Do not strip it"))
    }

    fn lines(&self) -> Finding {
        const LOSS: &str = "so lines and inlined frames are missing";
        if self.contents.is_go {
            return Finding::ok(LINES, "Go's function table");
        }
        let dwarf = format!("DWARF{}", place(self.debug_file()));
        let damaged = |part| {
            let remedy = match self.debug_file() {
                Some(file) => format!("Replace {} with a sound copy", file.display()),
                None => replace(self.package),
            };
            Finding::warning(
                LINES,
                format!("its {dwarf} is damaged ({part}), {LOSS}"),
                remedy,
            )
        };
        match self.contents.dwarf {
            DwarfState::Sound => self
                .missing_part(LOSS)
                .unwrap_or_else(|| Finding::ok(LINES, &dwarf)),
            DwarfState::Damaged(Damage::Entries) => damaged(".debug_info or .debug_abbrev"),
            DwarfState::Damaged(Damage::Lines) => damaged(".debug_line"),
            DwarfState::Unreadable => damaged("it cannot be inflated, or it crashes the worker"),
            DwarfState::TooLarge => Finding::warning(
                LINES,
                format!("its {dwarf} is too large to read, {LOSS}"),
                "Build it with -g1, which has all that a profile needs, or with -gsplit-dwarf",
            ),
            DwarfState::Absent => {
                let finding = match self.stale_file() {
                    Some(stale) => Finding::warning(
                        LINES,
                        format!("{} is stale or damaged, {LOSS}", stale.display()),
                        "Replace it with the debug file of this very build",
                    ),
                    None => Finding::warning(
                        LINES,
                        format!("it has no DWARF and no debug file was found, {LOSS}"),
                        self.supply_debug_file("Build it with -g"),
                    ),
                };
                with_places(finding, self.debug)
            }
        }
    }

    /// A file that the DWARF refers to.
    fn missing_part(&self, loss: &str) -> Option<Finding> {
        let mut lacking = self
            .lookups
            .iter()
            .filter(|lookup| lookup.judged(Verdict::Complete).is_none());
        lacking.find_map(|lookup| {
            let (kind, path, other_way) = match &lookup.wanted {
                Wanted::Supplement { path, .. } => ("dwz supplement", path, ""),
                Wanted::Unit { path, .. } => ("split unit", path, ", or pack all units with dwp"),
                _ => return None,
            };
            let path = String::from_utf8_lossy(path);
            let state = if lookup.judged(Verdict::Wrong).is_some() { "stale" } else { "missing" };
            let finding = Finding::warning(
                LINES,
                format!("its {kind} {path} is {state}, {loss} in part"),
                format!("Put that file of this build in one of these places or in a --debug-dir{other_way}"),
            );
            Some(with_places(finding, Some(lookup)))
        })
    }

    fn debug_file(&self) -> Option<&PathBuf> {
        self.debug?.judged(Verdict::Complete)
    }

    fn stale_file(&self) -> Option<&PathBuf> {
        // A debug link often has the module's own name.
        let own = Path::new(&*self.module.path);
        let mut tried = self.debug?.tried.iter();
        tried.find_map(|(path, verdict)| {
            (*verdict == Some(Verdict::Wrong) && path != own).then_some(path)
        })
    }

    fn supply_debug_file(&self, rebuild: &str) -> String {
        let first_place = self.debug.and_then(|debug| debug.tried.first());
        match (self.package, first_place) {
            (Some(package), _) => format!(
                "Install {}, or pass --debuginfod with the distribution's server",
                debug_package(package)
            ),
            (None, Some((path, _))) if self.module.build_id.is_some() => format!(
                "{rebuild}, or put its debug file at {}, or pass --debug-dir with a folder that \
                 has its unstripped build",
                path.display()
            ),
            (None, Some((path, _))) => {
                format!("{rebuild}, or put its debug file at {}", path.display())
            }
            (None, None) => {
                format!("{rebuild}, or link it with -Wl,--build-id and keep its debug file")
            }
        }
    }
}

fn place(debug_file: Option<&PathBuf>) -> String {
    debug_file
        .map(|path| format!(" in {}", path.display()))
        .unwrap_or_default()
}

fn with_places(mut finding: Finding, lookup: Option<&Lookup>) -> Finding {
    for (path, _) in lookup.iter().flat_map(|lookup| &lookup.tried) {
        let path = path.display().to_string();
        if !finding.looked_at.contains(&path) {
            finding.looked_at.push(path);
        }
    }
    finding
}
