//! A profile of the user's own code alone.

use std::sync::Arc;

use crate::stacks::calls_at;
use crate::{CodeKind, Frame, Labels, Location, Origin, Profile, ProfileBuilder, Sample};

/// Marks the samples that have lost their leaf, and so no longer start at the sampled instruction.
const FOLDED_LABEL: &str = "folded";

impl Profile {
    /// Folds the frames of libraries, runtimes and the kernel into their callers. No time is lost:
    /// a stack without own code becomes one frame, named for the module at its root.
    pub fn own_code(&self) -> Self {
        let own = Vec::from_iter(self.locations.iter().map(own_part));
        let mut builder = ProfileBuilder::new();
        let mut numbers = vec![None; own.len()];
        let mut label_sets = vec![[None; 2]; self.label_sets.len()];
        let samples = self.samples.iter().map(|sample| {
            let stack = sample.stack.iter().filter_map(|&at| {
                let location = own[at as usize].as_ref()?;
                let intern = || builder.intern_location(location.clone());
                Some(*numbers[at as usize].get_or_insert_with(intern))
            });
            let mut stack: Vec<u32> = stack.collect();
            if let Some(&root) = sample.stack.last().filter(|_| stack.is_empty()) {
                stack.push(builder.intern_location(stand_in(&self.locations[root as usize])));
            }
            let is_folded = (sample.stack.first()).is_some_and(|&at| own[at as usize].is_none());
            let set = sample.labels as usize;
            let labels = *label_sets[set][usize::from(is_folded)].get_or_insert_with(|| {
                let mut labels = Labels::clone(&self.label_sets[set]);
                labels.extend(is_folded.then(|| (FOLDED_LABEL.into(), "true".into())));
                builder.intern_labels(labels.into())
            });
            builder.add_sample(Sample {
                labels,
                stack,
                truncated: sample.truncated.clone(),
                weight: sample.weight,
            })
        });
        let samples: Vec<u32> = samples.collect();
        builder.add_ticks(&self.ticks, &samples);
        Self {
            profile_type: self.profile_type.clone(),
            start_unix_nanos: self.start_unix_nanos,
            duration_nanos: self.duration_nanos,
            period_nanos: self.period_nanos,
            lost: self.lost,
            ..builder.build()
        }
    }

    /// The index of the location that was executing. Every other address in a stack is that of a
    /// call, and so is the first once [`Self::own_code`] has folded the leaf away.
    pub fn sampled_location(&self, sample: &Sample) -> Option<usize> {
        let is_folded = self.label_sets[sample.labels as usize].contains_key(FOLDED_LABEL);
        let leaf = sample.stack.first().filter(|_| !is_folded);
        leaf.map(|&at| at as usize)
    }
}

/// The location without what was inlined from libraries. `None` if nothing of it is own code.
fn own_part(location: &Arc<Location>) -> Option<Arc<Location>> {
    let own = calls_at(location).filter(|(call, frame)| {
        CodeKind::of(call, frame.and_then(|frame| frame.file.as_deref())) == CodeKind::Own
    });
    let own = Vec::from_iter(own.map(|(_, frame)| frame));
    match own.len() {
        0 => None,
        count if count >= location.frames.len() => Some(location.clone()),
        _ => Some(Arc::new(Location {
            frames: own.into_iter().flatten().cloned().collect(),
            module: location.module.clone(),
            ..**location
        })),
    }
}

fn stand_in(root: &Location) -> Arc<Location> {
    let frame = Frame {
        function: format!("[{}]", root.module.name().trim_matches(['[', ']'])).into(),
        file: None,
        line: 0,
        start_line: 0,
        origin: Origin::Physical,
    };
    Arc::new(Location {
        space: root.space,
        module: root.module.clone(),
        address: 0,
        frames: vec![frame],
    })
}
