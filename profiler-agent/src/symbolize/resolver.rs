//! The worker's side: blazesym over the files that came with a query.

use std::fs::File;

use anyhow::Result;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use foldhash::HashMap;
use profiler_store::{Frame, Origin};

use super::{DEBUG_PATH, MODULE_PATH, Query};
use crate::sys;

/// blazesym's caches have no bound and cannot be emptied in part, so each module has its own.
#[derive(Default)]
pub struct Resolvers(HashMap<u32, Symbolizer>);

impl Resolvers {
    pub fn answer(&mut self, query: &Query, files: Vec<File>) -> Result<Vec<Vec<Frame>>> {
        sys::offer_files(query.paths.iter().cloned().zip(files).collect());
        let symbolizer = self.0.entry(query.module).or_insert_with(|| {
            Symbolizer::builder()
                .enable_auto_reload(false)
                .set_debug_dirs(None::<[&str; 0]>)
                .build()
        });

        // Best first. What one lacks or cannot read, the next may have.
        let sources = [
            (DEBUG_PATH, true),
            (MODULE_PATH, true),
            (DEBUG_PATH, false),
            (MODULE_PATH, false),
        ];
        let mut frames = vec![Vec::new(); query.addresses.len()];
        for (path, debug_syms) in sources {
            if debug_syms && !query.reads_dwarf || !query.paths.iter().any(|known| known == path) {
                continue;
            }
            let source = Source::Elf(Elf {
                debug_syms,
                ..Elf::new(path)
            });
            for (&address, frames) in query.addresses.iter().zip(&mut frames) {
                if frames.is_empty()
                    && let Ok(found) =
                        symbolizer.symbolize_single(&source, Input::VirtOffset(address))
                    && let Some(symbol) = found.as_sym()
                {
                    *frames = to_frames(symbol);
                }
            }
        }
        sys::offer_files(Vec::new());
        Ok(frames)
    }

    pub fn forget(&mut self, modules: &[u32]) {
        modules
            .iter()
            .for_each(|module| drop(self.0.remove(module)));
    }
}

fn to_frames(symbol: &Sym) -> Vec<Frame> {
    // A symbol without a size would lend its name to all the code up to the next one.
    if symbol.name.is_empty()
        || symbol.size.is_none() && symbol.offset > 0 && symbol.code_info.is_none()
    {
        return Vec::new();
    }
    let frame = |name: &str, place: Option<&CodeInfo>, origin| Frame {
        function: name.into(),
        file: place.map(|place| place.to_path().to_string_lossy().into()),
        line: place.and_then(|place| place.line).unwrap_or(0),
        origin,
    };
    let inlined = symbol
        .inlined
        .iter()
        .rev()
        .filter(|call| !call.name.is_empty());
    let inlined = inlined.map(|call| frame(&call.name, call.code_info.as_ref(), Origin::Inlined));
    inlined
        .chain([frame(
            &symbol.name,
            symbol.code_info.as_deref(),
            Origin::Physical,
        )])
        .collect()
}
