//! What the counts leave out, and why a name has none.

use std::collections::{BTreeMap, BTreeSet};

use profiler_store::format::printable;

use super::catalog::{Catalog, is_own, subject};

/// Of each kind of remark, and of the places in one.
const MAX_LISTED: usize = 8;

/// Tells early of functions that a module has only inlined, as a trace may be long.
pub(super) fn warn_of_inlining(catalog: &mut Catalog, module: u32) {
    search_inlined(catalog, module);
    let entry = &catalog.entries[&module];
    let names = Vec::from_iter(entry.inlined.iter().flat_map(BTreeMap::keys).cloned());
    if !names.is_empty() {
        let text = format!(
            "{} has {} only inlined",
            entry.module.info.name(),
            listed(&names)
        );
        log::warn!("{}", printable(&text));
    }
}

pub(super) fn on_coverage(catalog: &mut Catalog) -> Vec<String> {
    let is_lacking = catalog.matched.contains(&false);
    let searched = catalog.entries.iter();
    let searched =
        searched.filter(|(_, entry)| is_lacking || entry.has_match || is_own(&entry.module));
    for module in Vec::from_iter(searched.map(|(&module, _)| module)) {
        search_inlined(catalog, module);
    }

    let [mut only_inlined, mut also_inlined, mut copied, mut untraced] = [const { Vec::new() }; 4];
    for (id, entry) in &catalog.entries {
        let file = entry.module.info.name();
        let functions = catalog
            .functions
            .iter()
            .filter(|function| function.module.id == *id);
        for (name, places) in entry.inlined.iter().flatten() {
            let places = listed(places);
            match functions.clone().any(|function| *function.name == **name) {
                true => also_inlined.push(format!(
                    "{name} is also inlined in {file}, and its count leaves those calls out: {places}"
                )),
                false => only_inlined.push(format!(
                    "{name} exists only inlined in {file}, so it has no calls to count: {places}. \
                     Build it with `noinline` to trace it, or sample it with `profiler record --within`"
                )),
            }
        }
        for function in functions.filter(|_| entry.has_match) {
            let (name, symbols) = (&function.name, &function.symbols);
            if symbols.len() > 1 || symbols.iter().any(|&(_, is_clone)| is_clone) {
                let symbols = Vec::from_iter(symbols.iter().map(|(symbol, _)| symbol.clone()));
                copied.push(format!("the count of {name} covers {}", listed(&symbols)));
            }
        }
        untraced.extend(entry.choosers.iter().map(|name| {
            format!(
                "{name} in {file} is not traced: one of several implementations is chosen for it at \
                 load time. With the debug file installed, name those, as in '__{name}_*'"
            )
        }));
        untraced.extend(entry.unprobed.iter().map(|name| {
            format!("{name} in {file} is not traced: the kernel cannot safely probe its first instructions")
        }));
    }

    let patterns = catalog.choice.patterns.iter().zip(&catalog.matched);
    let mut unmatched = Vec::from_iter(patterns.filter(|(_, matched)| !**matched).map(|(pattern, _)| {
        format!(
            "no function matches {pattern}. A stripped program needs its debug file (--debug-dir), \
             and inlined functions are known only from debug information"
        )
    }));
    if catalog.choice.own_code && catalog.functions.is_empty() {
        unmatched.push("no own code has symbols. A stripped program needs its debug file (--debug-dir), and the system's programs and libraries need --function".into());
    }
    let kinds = [unmatched, only_inlined, untraced, also_inlined, copied];
    let remarks = kinds.into_iter().flat_map(|mut remarks| {
        let more = remarks.drain(MAX_LISTED.min(remarks.len())..).count();
        remarks.extend((more > 0).then(|| format!("the same goes for {more} more")));
        remarks
    });
    remarks
        .map(|remark| printable(&remark).into_owned())
        .collect()
}

fn search_inlined(catalog: &mut Catalog, module: u32) {
    let Some(entry) = catalog.entries.get_mut(&module) else {
        return;
    };
    let patterns = &catalog.choice.patterns;
    let is_due = entry.inlined.is_none() && !patterns.is_empty();
    let Some(subject) = subject(&catalog.modules, &entry.module).filter(|_| is_due) else {
        return;
    };
    let inlined = catalog.planner.inlined(&subject, patterns.clone());
    (catalog.matched.iter_mut().zip(inlined.matched)).for_each(|(any, here)| *any |= here);
    let sites = Vec::from_iter(inlined.pieces.iter().map(|&(_, address)| (address, false)));
    let sites = catalog.planner.name(&subject, &sites);

    let mut places = BTreeMap::<_, BTreeSet<_>>::new();
    for ((name, _), site) in inlined.pieces.into_iter().zip(sites) {
        let frames = &site.location.frames;
        let inner = frames.iter().position(|frame| *frame.function == name);
        let caller = inner
            .and_then(|inner| frames.get(inner + 1))
            .or(frames.last());
        places
            .entry(name)
            .or_default()
            .extend(caller.map(|caller| match &caller.file {
                Some(file) => format!("in {} at {file}:{}", caller.function, caller.line),
                None => format!("in {}", caller.function),
            }));
    }
    entry.inlined = Some(
        places
            .into_iter()
            .map(|(name, places)| (name, Vec::from_iter(places)))
            .collect(),
    );
}

fn listed(items: &[String]) -> String {
    let (shown, rest) = items.split_at(items.len().min(MAX_LISTED));
    match rest.len() {
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}
