//! Stacks as sorted paths from process to leaf: the input of folded text and of flame graphs.

use super::{origin_suffix, printable, truncation_frame};
use crate::intern::{Map, Set, intern};
use crate::{Call, Origin, Profile, Space, Stacks, Weight, label};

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
    pub steps: Vec<Step>,
    /// Indexes into `steps`, never empty. Distinct, and in alphabetical order.
    pub paths: Vec<(Vec<u32>, Weight)>,
}

impl Paths {
    pub fn new(profile: &Profile) -> Self {
        let Stacks { calls, stacks } = Stacks::new(profile, &[label::PROCESS]);
        let mut steps = Set::default();
        let mut step = |name: &str, kind| {
            let text = printable(name).into_owned();
            intern(&mut steps, Step { text, kind })
        };
        let by_call: Vec<u32> = (calls.iter())
            .map(|call| {
                let suffix = origin_suffix(call.space, call.origin);
                step(&format!("{}{suffix}", call.name), kind(call))
            })
            .collect();

        let mut paths = Map::<Vec<u32>, Weight>::default();
        for stack in stacks {
            let process = stack.labels.get(label::PROCESS);
            let mut path = vec![step(
                process.map_or("[unknown]", |name| name),
                Kind::Process,
            )];
            if let Some(reason) = &stack.truncated {
                path.push(step(&truncation_frame(reason), Kind::Truncated));
            }
            path.extend(stack.calls.iter().rev().map(|&call| by_call[call as usize]));
            *paths.entry(path).or_default() += stack.weight;
        }

        // Renumbering the steps alphabetically lets the paths sort as plain integers.
        let mut steps: Vec<(Step, usize)> = steps.into_iter().zip(0..).collect();
        steps.sort_unstable();
        let mut rank = vec![0; steps.len()];
        for (new, (_, old)) in (0..).zip(&steps) {
            rank[*old] = new;
        }
        let mut paths: Vec<_> = paths.into_iter().collect();
        for step in paths.iter_mut().flat_map(|(path, _)| path) {
            *step = rank[*step as usize];
        }
        paths.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self {
            steps: steps.into_iter().map(|(step, _)| step).collect(),
            paths,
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
