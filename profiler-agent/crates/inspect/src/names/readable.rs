//! From a symbol's name to the one that its author wrote.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Longer names are cut. A few hundred mangled bytes can stand for gigabytes.
const MAX_BYTES: usize = 4096;
/// The demangler's own limits refuse templates that real programs have.
const MAX_DEPTH: u32 = 256;

/// What compilers append, after a dot and before a number, to a copy or a piece of a function.
const NUMBERED_CLONES: [&str; 8] = [
    "__part",
    "__uniq",
    "constprop",
    "isra",
    "llvm",
    "lto_priv",
    "part",
    "specialized",
];
const PLAIN_CLONES: [&str; 4] = ["cold", "eh", "localalias", "warm"];
/// Of those, the ones that a function jumps to and back from, within one call.
const PIECES: [&str; 4] = ["__part", "cold", "eh", "warm"];

/// Demangled, and without parameter types, hashes, versions or the marks of clones.
pub fn readable(symbol: &str) -> String {
    let name = original(without_version(symbol));
    // glibc calls its own functions by these aliases.
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let mut text = Bounded::default();
    let written = match rustc_demangle::try_demangle(name) {
        _ if !name.starts_with('_') => Err(fmt::Error),
        Ok(rust) => write!(text, "{rust:#}"),
        Err(_) => write_cpp(name, &mut text),
    };
    if text.0.is_empty() || written.is_err() && !text.is_full() {
        let name = if name.is_empty() { symbol } else { name };
        return name[..name.floor_char_boundary(MAX_BYTES)].to_owned();
    }
    text.0
}

fn write_cpp(name: &str, text: &mut Bounded) -> fmt::Result {
    // Without this test, the C function `_f` would be taken for a mangled type.
    if !name.starts_with("_Z") {
        return Err(fmt::Error);
    }
    let parsing = ParseOptions::default().recursion_limit(MAX_DEPTH);
    let symbol = Symbol::new_with_options(name, &parsing).map_err(|_| fmt::Error)?;
    let options = DemangleOptions::new().no_params().no_return_type();
    symbol.structured_demangle(text, &options.recursion_limit(MAX_DEPTH))
}

pub(super) fn without_version(symbol: &str) -> &str {
    symbol.split_once('@').map_or(symbol, |(name, _)| name)
}

/// The symbol of the function that this one was copied or cut from. Often it is the same.
pub(super) fn original(symbol: &str) -> &str {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_digit());
    let first = suffixes(symbol).find(|&(_, word, next)| {
        is_number(word)
            || PLAIN_CLONES.contains(&word)
            || NUMBERED_CLONES.contains(&word) && is_number(next)
    });
    first.map_or(symbol, |(before, ..)| before)
}

/// If this is a piece of a function, such as its cold part, the symbol of that function.
pub(super) fn owner(symbol: &str) -> Option<&str> {
    let piece = suffixes(symbol).find(|(_, word, _)| PIECES.contains(word));
    piece.map(|(before, ..)| before)
}

/// For each lone dot: what precedes it, and the two words that follow. Rust writes `::` as two dots.
fn suffixes(symbol: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    symbol.match_indices('.').filter_map(|(at, _)| {
        let (before, mut words) = (&symbol[..at], symbol[at + 1..].split('.'));
        let is_lone = !before.is_empty() && !before.ends_with('.');
        is_lone.then(|| {
            (
                before,
                words.next().unwrap_or(""),
                words.next().unwrap_or(""),
            )
        })
    })
}

#[derive(Default)]
struct Bounded(String);

impl Bounded {
    fn is_full(&self) -> bool {
        self.0.len() > MAX_BYTES - char::MAX_LEN_UTF8
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(MAX_BYTES - self.0.len());
        self.0.push_str(&text[..fitting]);
        (fitting == text.len()).then_some(()).ok_or(fmt::Error)
    }
}
