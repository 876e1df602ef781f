//! The hottest functions, for a terminal.

use std::io::{self, Write};

use super::text::{origin_note, shorten};
use crate::{HotFunction, HotFunctions, Scale, Weight};

const OWN_ROWS: usize = 10;
const MODULE_COLUMNS: usize = 24;
const NAME_COLUMNS: usize = 120;

pub fn write_table(functions: &HotFunctions, out: &mut dyn Write) -> io::Result<()> {
    if functions.total.count == 0 {
        return writeln!(out, "No samples.");
    }
    let own = &functions.own[..functions.own.len().min(OWN_ROWS)];
    let widths = (own.iter().chain(&functions.overall)).map(|f| module(f).chars().count());
    let table = Table {
        total: functions.total,
        scale: functions.profile_type.scale(),
        module_width: widths.fold("MODULE".len(), usize::max),
    };
    if !own.is_empty() {
        let waits = if functions.profile_type.has_waits() {
            "waits, and its "
        } else {
            ""
        };
        writeln!(
            out,
            "Own code (SELF includes its {waits}calls to libraries, runtimes and the kernel)"
        )?;
        table.write(own, |function| function.own_weight, out)?;
        writeln!(out, "\nAll code")?;
    }
    table.write(&functions.overall, |function| function.self_weight, out)?;
    match functions.count.saturating_sub(functions.overall.len()) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more"),
    }
}

struct Table {
    total: Weight,
    scale: Scale,
    module_width: usize,
}

impl Table {
    fn write(
        &self,
        functions: &[HotFunction],
        self_weight: impl Fn(&HotFunction) -> Weight,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let width = self.module_width;
        let title = format!("SELF {}", self.scale.quantity.to_uppercase());
        let cells = functions
            .iter()
            .map(|f| self.scale.cell(self_weight(f)).len());
        let cell_width = cells.fold(title.len(), usize::max);
        writeln!(
            out,
            "  SELF   TOTAL  {title:>cell_width$}  {:width$}  FUNCTION",
            "MODULE"
        )?;
        for function in functions {
            let note = origin_note(&function.call);
            let place = function.source.as_ref().map_or(String::new(), |source| {
                format!("  {}:{}", shorten(&source.file, NAME_COLUMNS), source.line)
            });
            writeln!(
                out,
                "{:5.1}%  {:5.1}%  {:>cell_width$}  {:width$}  {}{note}{place}",
                100.0 * self_weight(function).share_of(self.total),
                100.0 * function.total_weight.share_of(self.total),
                self.scale.cell(self_weight(function)),
                module(function),
                shorten(&function.call.name, NAME_COLUMNS),
            )?;
        }
        Ok(())
    }
}

fn module(function: &HotFunction) -> String {
    shorten(function.call.module.name(), MODULE_COLUMNS)
}
