//! See [`crate::fuzz`].

use super::Change;
use super::btf::Btf;
use super::records::Assembler;

pub fn side_band(bytes: &[u8]) {
    let mut events = Vec::new();
    super::side_band::parse(bytes, &|pid| pid % 4 != 0, &mut events);
    crate::fuzz::map_all(events.into_iter().filter_map(|event| match event.change {
        Change::Mapped(mapping) => Some(mapping),
        _ => None,
    }));
}

pub fn ring_records<'a>(records: impl Iterator<Item = &'a [u8]>) {
    let mut assembler = Assembler::default();
    for record in records {
        // The ring aligns them.
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(record);
        if let Some(sample) = assembler.add(bytemuck::cast_slice(&words)) {
            let entries = sample.user_entries().into_iter().flatten();
            assert!(entries.count() + sample.kernel_frames().len() <= words.len());
        }
    }
}

pub fn btf(bytes: &[u8]) {
    if let Some(btf) = Btf::parse(bytes, &["task"]) {
        btf.offset("task", "thread.base");
    }
}
