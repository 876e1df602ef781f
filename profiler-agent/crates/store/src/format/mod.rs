//! The file formats of a profile.

mod callgrind;
mod firefox;
mod folded;
mod gprof;
mod graph;
mod paths;
mod pprof;
mod svg;
mod table;
mod text;

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

pub use pprof::{MAX_PPROF_BYTES, PprofError, encode_pprof, read_pprof};
pub use table::write_table;
pub use text::{
    origin_note, origin_suffix, printable, shorten, truncation_frame, truncation_reason,
};

use crate::{HotFunctions, Profile};

/// The rows in each list of [`Format::Table`].
const TABLE_ROWS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One line a stack: `process;root;…;leaf COUNT`.
    Folded,
    /// Gzipped `profile.proto`. The only format that keeps everything.
    Pprof,
    /// A flame graph.
    Svg,
    /// The web page, with its data. The `profiler` command holds the page, and writes this itself.
    Html,
    /// The hottest functions, for a terminal.
    Table,
    /// A flat profile, and each function's callers and callees.
    Gprof,
    /// A call graph in SVG.
    CallGraph,
    /// The same graph, for Graphviz.
    Dot,
    /// For KCachegrind.
    Callgrind,
    /// For the Firefox Profiler. It needs [`Profile::ticks`].
    Firefox,
}

impl Format {
    pub const ALL: [Self; 10] = [
        Self::Folded,
        Self::Pprof,
        Self::Svg,
        Self::Table,
        Self::Html,
        Self::Gprof,
        Self::CallGraph,
        Self::Dot,
        Self::Callgrind,
        Self::Firefox,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Folded => "folded",
            Self::Pprof => "pprof",
            Self::Svg => "svg",
            Self::Html => "html",
            Self::Table => "table",
            Self::Gprof => "gprof",
            Self::CallGraph => "callgraph",
            Self::Dot => "dot",
            Self::Callgrind => "callgrind",
            Self::Firefox => "firefox",
        }
    }

    /// The endings of file names that select this format, the usual one first.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Folded => &[".folded", ".collapsed", ".txt"],
            Self::Pprof => &[".pb.gz", ".pprof", ".pb", ".prof", ".pprof.gz", ".pgo"],
            Self::Svg => &[".svg"],
            Self::Html => &[".html", ".htm"],
            Self::Table => &[],
            Self::Gprof => &[".gprof"],
            Self::CallGraph => &[".callgraph.svg"],
            Self::Dot => &[".dot", ".gv"],
            Self::Callgrind => &[".callgrind"],
            Self::Firefox => &[".json"],
        }
    }

    pub fn is_binary(self) -> bool {
        self == Self::Pprof
    }

    /// The format that the longest known ending of `path` stands for, in either case.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        // The dot lets a name be its extension alone, as `callgraph.svg` is.
        let dotted = format!(".{name}");
        let endings = Self::ALL.into_iter().flat_map(|format| {
            let endings = format.extensions().iter();
            endings.map(move |&end| (format, end))
        });
        let fitting = endings.filter(|(_, end)| name.contains('.') && dotted.ends_with(end));
        let found = fitting.max_by_key(|(_, end)| end.len());
        // KCachegrind's dialog lists the files that are named as Callgrind names them.
        (found.map(|(format, _)| format))
            .or(name.starts_with("callgrind.out").then_some(Self::Callgrind))
    }

    /// Writes `profile` in many small pieces: give this a buffered writer.
    pub fn write(self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(profile, out),
            Self::Pprof => pprof::write(profile, out),
            Self::Svg => svg::write(profile, out),
            Self::Html => Err(io::ErrorKind::Unsupported.into()),
            Self::Table => write_table(&HotFunctions::new(profile, TABLE_ROWS), out),
            Self::Gprof => gprof::write(profile, out),
            Self::CallGraph => graph::write_svg(profile, out),
            Self::Dot => graph::write_dot(profile, out),
            Self::Callgrind => callgrind::write(profile, out),
            Self::Firefox => firefox::write(profile, out),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown format {0:?}: choose one of {all}", all = Format::ALL.map(Format::name).join(", "))]
pub struct UnknownFormat(String);

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        let found = Self::ALL.into_iter().find(|format| format.name() == name);
        found.ok_or_else(|| UnknownFormat(name.to_owned()))
    }
}
