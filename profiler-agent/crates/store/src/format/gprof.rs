//! The flat profile and the call graph, laid out as gprof's are.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::printable;
use super::text::{heading, origin_note};
use crate::query::{CallArc, CallGraph, GraphFunction, Split};
use crate::{Profile, ProfileType, Weight};

const RULE: &str = "-----------------------------------------------";
const LEGEND: &str = "\
Each entry has a function's callers above it and its callees below. Figures are measured from whole
stacks, not estimated from counts of calls, which a sampler does not have: a fraction is the part
under a call, of all that has the callee. A sample counts once however deep the recursion: for the
caller of a function's outermost frame, and for the callee of its innermost. Other recursive calls
have only their count.";

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    if profile.samples.is_empty() {
        return writeln!(out, "No samples.");
    }
    let graph = CallGraph::new(profile);
    let names = Vec::from_iter(graph.functions.iter().zip(1..).map(name));
    writeln!(out, "Flat profile:\n\n{}", heading(profile))?;
    write_flat(&graph, &profile.profile_type, &names, out)?;
    writeln!(out, "\nCall graph:\n\n{LEGEND}\n")?;
    write_entries(&graph, &profile.profile_type, &names, out)?;
    writeln!(out, "\nIndex by function name:\n")?;
    let mut names = names;
    names.sort_unstable();
    names.iter().try_for_each(|name| writeln!(out, "  {name}"))
}

fn name((function, index): (&GraphFunction, usize)) -> String {
    let call = &function.row.call;
    format!(
        "{}{}{} [{index}] in {}",
        printable(&call.name),
        origin_note(call),
        if function.is_recursive {
            " <recursive>"
        } else {
            ""
        },
        printable(call.module.name()),
    )
}

fn write_flat(
    graph: &CallGraph,
    of: &ProfileType,
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (scale, counted) = (of.scale(), of.counted());
    writeln!(out, "\n     %  cumulative      self      self     total")?;
    writeln!(
        out,
        "{:>6} {unit:>11} {unit:>9} {counted:>9} {unit:>9}  name",
        scale.quantity,
        unit = scale.name
    )?;
    let rows = graph.functions.iter().map(|function| &function.row);
    let mut rows = Vec::from_iter(rows.zip(names));
    rows.sort_by_key(|(row, _)| Reverse(row.self_weight.nanos));
    let mut cumulative = Weight::default();
    for (row, name) in rows {
        cumulative += row.self_weight;
        writeln!(
            out,
            "{:6.2} {:>11} {:>9} {:9} {:>9}  {name}",
            100.0 * row.self_weight.share_of(graph.total),
            scale.number(cumulative),
            scale.number(row.self_weight),
            row.self_weight.count,
            scale.number(row.total_weight),
        )?;
    }
    Ok(())
}

fn write_entries(
    graph: &CallGraph,
    of: &ProfileType,
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (scale, counted) = (of.scale(), of.counted());
    let mut callers = vec![Vec::new(); names.len()];
    let mut callees = callers.clone();
    for arc in &graph.arcs {
        callers[arc.callee].push(arc);
        callees[arc.caller].push(arc);
    }
    let write_arc = |out: &mut dyn Write, arc: &CallArc, split: Split, other: usize| {
        let (name, all) = (&names[other], graph.functions[arc.callee].row.total_weight);
        if split.total().is_zero() {
            return writeln!(out, "{:44}{:13}{name}", arc.weight.count, "");
        }
        writeln!(
            out,
            "{:>25} {:>9} {:8}/{:<8}    {name}",
            scale.number(split.in_callee),
            scale.number(split.below),
            split.total().count,
            all.count,
        )
    };
    writeln!(
        out,
        "index {:>9}      self  children {counted:>8}         name",
        format!("% {}", scale.quantity)
    )?;
    for (n, GraphFunction { row, .. }) in graph.functions.iter().enumerate() {
        let called: Weight = callers[n].iter().map(|arc| arc.entering.total()).sum();
        if called != row.total_weight {
            writeln!(out, "{:57}<spontaneous>", "")?;
        }
        // The heaviest on either side are next to the function.
        callers[n].sort_by_key(|arc| arc.entering.total().nanos);
        callees[n].sort_by_key(|arc| Reverse(arc.leaving.total().nanos));
        for arc in &callers[n] {
            write_arc(out, arc, arc.entering, arc.caller)?;
        }
        writeln!(
            out,
            "{:9} {:5.1} {:>9} {:>9} {:8}{:9}{}",
            format!("[{}]", n + 1),
            100.0 * row.total_weight.share_of(graph.total),
            scale.number(row.self_weight),
            scale.number(row.total_weight - row.self_weight),
            row.total_weight.count,
            "",
            names[n],
        )?;
        for arc in &callees[n] {
            write_arc(out, arc, arc.leaving, arc.callee)?;
        }
        writeln!(out, "{RULE}")?;
    }
    Ok(())
}
