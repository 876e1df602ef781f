//! Stacks as people read them: functions instead of instructions.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::intern::{Map, Set, intern};
use crate::{Labels, Location, Module, Origin, Profile, Space, Weight};

/// A function, as it appears in a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The function's name, or `module+0xADDRESS` if it has none.
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub space: Space,
    pub origin: Origin,
}

impl Call {
    /// Whether this belongs to the kernel or the distribution, and not to the program.
    pub fn is_system(&self) -> bool {
        self.space == Space::Kernel || self.module.is_system()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    /// The labels that the stacks were grouped by.
    pub labels: Arc<Labels>,
    /// Indexes into [`Stacks::calls`], leaf first.
    pub calls: Vec<u32>,
    pub truncated: Option<Arc<str>>,
    pub weight: Weight,
}

/// A profile's distinct stacks of functions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stacks {
    pub calls: Vec<Call>,
    /// Heaviest first.
    pub stacks: Vec<Stack>,
}

impl Stacks {
    /// Sums the samples that agree in their functions and in the labels named by `group_by`.
    pub fn new(profile: &Profile, group_by: &[&str]) -> Self {
        let mut calls = Set::default();
        let by_location: Vec<Vec<u32>> = (profile.locations.iter())
            .map(|location| intern_calls(&mut calls, location))
            .collect();

        let mut groups = Set::default();
        let by_label_set: Vec<u32> = (profile.label_sets.iter())
            .map(|labels| intern(&mut groups, Arc::new(project(labels, group_by))))
            .collect();

        let mut weights = Map::<_, Weight>::default();
        for sample in &profile.samples {
            let stack = sample.stack.iter();
            let stack = stack.flat_map(|&location| &by_location[location as usize]);
            let stack: Vec<u32> = stack.copied().collect();
            let group = by_label_set[sample.labels as usize];
            *weights
                .entry((group, stack, &sample.truncated))
                .or_default() += sample.weight;
        }

        let mut stacks: Vec<Stack> = (weights.into_iter())
            .map(|((group, calls, truncated), weight)| Stack {
                labels: groups[group as usize].clone(),
                calls,
                truncated: truncated.clone(),
                weight,
            })
            .collect();
        stacks.sort_by_key(|stack| Reverse(stack.weight.nanos));
        Self {
            calls: calls.into_iter().collect(),
            stacks,
        }
    }
}

fn intern_calls(calls: &mut Set<Call>, location: &Location) -> Vec<u32> {
    let mut add = |name, origin| {
        let call = Call {
            name,
            module: location.module.clone(),
            space: location.space,
            origin,
        };
        intern(calls, call)
    };
    if location.frames.is_empty() {
        let module = location.module.name();
        let name = match location.space {
            Space::User => format!("{module}+{:#x}", location.address).into(),
            Space::Kernel => module.into(),
        };
        return vec![add(name, Origin::Physical)];
    }
    let frames = location.frames.iter();
    frames
        .map(|frame| add(frame.function.clone(), frame.origin))
        .collect()
}

fn project(labels: &Labels, names: &[&str]) -> Labels {
    let pairs = names.iter().filter_map(|&name| labels.get_key_value(name));
    pairs
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
