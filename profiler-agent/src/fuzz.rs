//! The private parsers, and what is done with their results, for the targets in `fuzz/`.

use std::io::Cursor;

use profiler_common::abi::table::{CHUNK_BYTES, CodeKey, find_rule};
use profiler_inspect::{Chunk, Facts, Survey};
use serde::de::DeserializeOwned;

pub use crate::bpf::fuzz::{btf, ring_records, side_band};
pub use crate::labels::fuzz::{cgroup_path, container_state, pod_event, relabel_rules};
pub use crate::server::fuzz::{headers, request, to_binary};

use crate::process::{AddressSpace, Mapping, procfs};
use crate::runtime::PerfMap;
use crate::symbolize::{Contents, Wanted};
use crate::text::TextFile;
use crate::token::Token;
use crate::{cli, pem};

/// `/proc/PID/maps` and `/proc/PID/stat`.
pub fn proc_file(bytes: &[u8]) {
    procfs::Stat::parse(bytes);
    let lines = bytes.split(|&byte| byte == b'\n');
    map_all(lines.filter_map(|line| procfs::parse_mapping(line, 0)));
}

pub(crate) fn map_all(mappings: impl Iterator<Item = Mapping>) {
    let mut space = AddressSpace::default();
    // The kernel lists no empty mapping.
    for mapping in mappings.filter(|mapping| !mapping.addresses.is_empty()) {
        let addresses = mapping.addresses.clone();
        space.map(mapping);
        let found = space.find(addresses.end - 1).map(|found| &found.addresses);
        assert_eq!(found, Some(&addresses));
    }
}

/// Each zero byte is a moment at which the file is read.
pub fn perf_map(bytes: &[u8]) {
    let (mut map, mut file) = (PerfMap::default(), Vec::new());
    for piece in bytes.split(|&byte| byte == 0) {
        match piece {
            [] => file.truncate(file.len() / 2),
            _ => file.extend(piece),
        }
        map.read(Cursor::new(&file), file.len() as u64);
        (0..64).for_each(|bit| drop(map.locate(1 << bit)));
    }
}

/// What a worker that a file has taken over might answer.
pub fn worker_reply(bytes: &[u8]) {
    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
        postcard::from_bytes::<Result<T, String>>(bytes).ok()?.ok()
    }
    if let Some(facts) = decode::<Facts>(bytes) {
        Mapping::new(0x1000..0x9000, 0, (0, 0, 1), b"/a", 0).bias(&facts);
        for segment in &facts.segments {
            facts.offset_of(segment.address);
            facts.address_of(segment.file_offset);
        }
    }
    let chunks = decode::<Vec<Chunk>>(bytes).unwrap_or_default();
    for words in chunks.iter().filter_map(Chunk::words) {
        for offset in (0..CHUNK_BYTES as u32).step_by(499) {
            find_rule(&words[..], 0, CodeKey::new(1, offset));
        }
    }
    decode::<Survey>(bytes);
    decode::<Contents>(bytes);
    decode::<Option<Wanted>>(bytes);
    decode::<Vec<profiler_store::Frame>>(bytes);
}

/// What an operator writes: times, and files of tokens and certificates.
pub fn operator_text(text: &str) {
    let _ = cli::time::parse_moment(text);
    let file = TextFile {
        path: "file".into(),
        text: text.into(),
    };
    let _ = (Token::all_in(&file), pem::roots(&file));
    let _ = pem::identity(&file, &file);
}
