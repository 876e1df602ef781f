//! Reports on saved profiles, and the same with `go tool pprof`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::clock::{Times, time};
use super::inputs::{FUNCTION, Inputs};
use super::page::first_paint;
use super::table::{Filter, Table, each, figure};
use crate::bench::store::Figures;
use crate::bench::table::median_and_range;
use crate::command::CommandExt;

const COMPARISON: &str = "beside pprof";
const ROUNDS: usize = 3;

/// Our words and, if it has such a report, pprof's. [`spell`] fills in the capitals.
const REPORTS: [(&str, Option<&str>); 23] = [
    ("top FILE", Some("-top -nodecount=20")),
    ("top FILE --by line", Some("-top -nodecount=20 -lines")),
    ("top FILE --stacks", None),
    ("top FILE --function NAME", Some("-peek ^NAME$")),
    ("top FILE --focus NAME", Some("-top -focus NAME")),
    ("report FILE --own-code", None),
    ("report FILE --within NAME", None),
    ("report FILE --source PYTHON", Some("-list ^PYTHON$")),
    ("report FILE --disassemble LIBC", None),
    ("report FILE --mix", None),
    ("report FILE --debug-dir /usr/lib/debug", None),
    ("report FILE --format table", None),
    ("report FILE --format folded", Some("-traces")),
    ("report FILE --format pprof", Some("-proto")),
    ("report FILE --format svg", None),
    ("report FILE --format html", None),
    ("report FILE --format gprof", Some("-tree")),
    ("report FILE --format callgraph", None),
    ("report FILE --format dot", Some("-dot")),
    ("report FILE --format callgrind", Some("-callgrind")),
    (
        "report FILE --format pprof --ignore NAME",
        Some("-proto -ignore NAME"),
    ),
    ("diff FILE FILE", Some("-top -diff_base FILE")),
    ("diff FILE FILE -o -", None),
];

fn spell(words: &str, file: &Path) -> Vec<PathBuf> {
    let words = (words.replace("NAME", FUNCTION))
        .replace("PYTHON", "NodeVisitor.visit")
        .replace("LIBC", "_int_malloc");
    let word = |word| {
        if word == "FILE" {
            file
        } else {
            Path::new(word)
        }
    };
    Vec::from_iter(words.split(' ').map(word).map(Path::to_owned))
}

pub fn measure(inputs: &Inputs, filter: &Filter) -> Result<()> {
    let sizes = inputs.stacks.map(|stacks| format!("{stacks} stacks"));
    let mut table = Table::new(filter, "files", sizes);
    let files = || inputs.files();
    let ours = |words, file: &PathBuf| time(inputs.profiler("").args(spell(words, file)));
    for (words, _) in REPORTS {
        table.medians(&format!("`{words}`"), files, |file| {
            Ok(ours(words, file)?.cpu)
        })?;
    }
    table.medians("The Firefox format, without reading", files, |file| {
        Ok(Figures::of(&mut inputs.replay("firefox", file))?.milliseconds("firefox"))
    })?;
    first_paint(&mut table, "A saved page", || {
        each(files()?, |file| {
            let page = (inputs.scratch.path()).join(file.file_name().unwrap_or_default());
            let page = page.with_extension("html");
            time(inputs.profiler("report -o").args([&page, file]))?;
            Ok(format!("file://{}", page.display()))
        })
    })
}

pub fn compare(inputs: &Inputs, filter: &Filter) -> Result<()> {
    let pairs = REPORTS
        .iter()
        .filter_map(|&(ours, theirs)| Some([ours, theirs?]));
    let pairs = Vec::from_iter(pairs.filter(|[ours, _]| filter.wants(COMPARISON, ours)));
    if pairs.is_empty() {
        return Ok(());
    }
    let go = |words: [&str; 3]| Command::new("go").args(words).read();
    // Its executable, so that the time of `go` itself does not count against it.
    let pprof = go(["tool", "-n", "pprof"])?;
    let file = &inputs.files()?[1];
    println!(
        "\n| {COMPARISON}, {} stacks | {} | CPU, ms | pprof's | times as fast | the same by wall time |",
        inputs.stacks[1],
        go(["env", "--", "GOVERSION"])?,
    );
    println!("|---|---|--:|--:|--:|--:|");
    for [our_words, their_words] in pairs {
        let (mut ours, mut theirs) = (inputs.profiler(""), Command::new(&pprof));
        ours.args(spell(our_words, file));
        theirs.args(spell(their_words, file));
        theirs
            .args(["-symbolize=none", "-output=/dev/null"])
            .arg(file);
        let rounds = (0..ROUNDS).map(|_| Ok([time(&mut ours)?, time(&mut theirs)?]));
        let rounds: Vec<[Times; 2]> = rounds.collect::<Result<_>>()?;
        let medians = |of: fn(&Times) -> f64| {
            let side = |side: usize| Vec::from_iter(rounds.iter().map(|both| of(&both[side])));
            [0, 1].map(|at| median_and_range(&mut side(at)).0)
        };
        let (cpu, wall) = (medians(|times| times.cpu), medians(|times| times.wall));
        println!(
            "| `{our_words}` | `{their_words}` | {} | {:.1} | {:.1} |",
            cpu.map(figure).join(" | "),
            cpu[1] / cpu[0],
            wall[1] / wall[0],
        );
    }
    Ok(())
}
