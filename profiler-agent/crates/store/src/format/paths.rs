//! Stacks as a tree of paths from process to leaf: the input of folded text and of flame graphs.

use super::{origin_suffix, printable, truncation_frame};
use crate::intern::{Map, Set, intern};
use crate::stacks::Numbered;
use crate::{Call, Origin, Profile, Space, Trie, Weight, label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Process,
    Truncated,
    Own,
    Library,
    Inlined,
    Restored,
    Kernel,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Step {
    /// Printable, with its origin's suffix.
    pub text: String,
    pub kind: Kind,
}

pub(super) struct Paths {
    /// In alphabetical order.
    pub steps: Vec<Step>,
    /// Its keys are steps. A node has the weight of the stacks that end in it.
    pub tree: Trie<Weight>,
}

impl Paths {
    pub fn new(profile: &Profile) -> Self {
        let mut steps = Set::default();
        let mut step = |name: &str, kind| {
            let text = printable(name).into_owned();
            intern(&mut steps, Step { text, kind })
        };
        let mut calls = Map::default();
        let numbered = Numbered::new(profile, |call, _| {
            *calls.entry(call).or_insert_with_key(|call| {
                let suffix = origin_suffix(call.space, call.origin);
                step(&format!("{}{suffix}", call.name), kind(call))
            })
        });
        let processes = Vec::from_iter(profile.label_sets.iter().map(|labels| {
            let process = labels.get(label::PROCESS);
            step(process.map_or("[unknown]", |name| name), Kind::Process)
        }));
        let mut truncations = Map::default();
        for reason in profile.samples.iter().flat_map(|sample| &sample.truncated) {
            let add = || step(&truncation_frame(reason), Kind::Truncated);
            truncations.entry(reason).or_insert_with(add);
        }

        // Renumbering the steps alphabetically lets siblings sort as plain integers.
        let mut steps: Vec<(Step, usize)> = steps.into_iter().zip(0..).collect();
        steps.sort_unstable();
        let mut rank = vec![0; steps.len()];
        for (new, (_, old)) in (0..).zip(&steps) {
            rank[*old] = new;
        }
        let mut tree = Trie::<Weight>::default();
        for sample in &profile.samples {
            let process = [processes[sample.labels as usize]].into_iter();
            let root = sample.truncated.as_ref().map(|reason| truncations[reason]);
            let path = process.chain(root).chain(numbered.path(sample).rev());
            let leaf = tree.descend(0, path.map(|step| rank[step as usize]));
            tree.weights[leaf] += sample.weight;
        }
        Self {
            steps: steps.into_iter().map(|(step, _)| step).collect(),
            tree,
        }
    }
}

fn kind(call: &Call) -> Kind {
    match (call.space, call.origin) {
        (Space::Kernel, _) => Kind::Kernel,
        (Space::User, Origin::Inlined) => Kind::Inlined,
        (Space::User, Origin::Restored) => Kind::Restored,
        (Space::User, Origin::Physical) if call.is_system() => Kind::Library,
        (Space::User, Origin::Physical) => Kind::Own,
    }
}
