//! Stacks as people read them: functions instead of instructions.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use crate::format::truncation_frame;
use crate::intern::{Map, Set, intern};
use crate::{Frame, Labels, Location, Module, Origin, Profile, Sample, Space, Weight};

/// A function, as it appears in a stack.
#[derive(Clone, Debug)]
pub struct Call {
    /// The function's name, or `module+0xADDRESS` if it has none.
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub space: Space,
    pub origin: Origin,
}

/// Builds of one file are not told apart, since they read the same.
impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Call {
    fn identity(&self) -> (&str, &str, Space, Origin) {
        (&self.name, &self.module.path, self.space, self.origin)
    }

    /// The same function, whether it was inlined or called.
    pub(crate) fn called(self) -> Self {
        Self {
            origin: Origin::Physical,
            ..self
        }
    }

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
        let numbered = Numbered::new(profile, |call, _| intern(&mut calls, call));

        let mut groups = Set::default();
        let by_label_set: Vec<u32> = (profile.label_sets.iter())
            .map(|labels| intern(&mut groups, Arc::new(project(labels, group_by))))
            .collect();

        let mut weights = Map::<_, Weight>::default();
        for sample in &profile.samples {
            let stack: Vec<u32> = numbered.path(sample).collect();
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

impl Location {
    /// With a frame `module+0xADDRESS` if it has none, for readers that would show nothing.
    pub fn with_name(self: &Arc<Self>) -> Arc<Self> {
        if !self.frames.is_empty() {
            return self.clone();
        }
        let name = unnamed_call(&self.module.path, self.space, self.address);
        Arc::new(Self {
            frames: vec![Frame::named(name.into())],
            ..Self::clone(self)
        })
    }

    /// A frame that is no instruction of any module, such as that of a truncation.
    pub fn stand_in(name: &str) -> Self {
        Self {
            space: Space::User,
            module: Arc::new(Module {
                path: "".into(),
                build_id: None,
            }),
            address: 0,
            frames: vec![Frame::named(name.into())],
        }
    }
}

/// What a location without a name is called.
pub(crate) fn unnamed_call(path: &str, space: Space, address: u64) -> Cow<'_, str> {
    let module = Module::name_of(path);
    match space {
        Space::User => format!("{module}+{address:#x}").into(),
        Space::Kernel => module.into(),
    }
}

/// The calls at a location, innermost first, each with its frame if it has a name.
pub(crate) fn calls_at(location: &Location) -> impl Iterator<Item = (Call, Option<&Frame>)> {
    let call = |name, origin| Call {
        name,
        module: location.module.clone(),
        space: location.space,
        origin,
    };
    let unnamed = location.frames.is_empty().then(|| {
        let name = unnamed_call(&location.module.path, location.space, location.address);
        (call(name.into(), Origin::Physical), None)
    });
    let frames = location.frames.iter();
    let named = frames.map(move |frame| (call(frame.function.clone(), frame.origin), Some(frame)));
    named.chain(unnamed)
}

impl Location {
    /// Innermost first. A location without a name has one.
    pub fn calls(&self) -> impl Iterator<Item = Call> {
        calls_at(self).map(|(call, _)| call)
    }
}

/// What stands for the missing root of a stack.
pub(crate) fn missing_root(reason: &str) -> Call {
    Call {
        name: truncation_frame(reason).into(),
        module: Arc::new(Module {
            path: "".into(),
            build_id: None,
        }),
        space: Space::User,
        origin: Origin::Physical,
    }
}

/// A number for each call at each location of a profile.
pub(crate) struct Numbered {
    /// End to end, since every query reads them once for each frame of each stack.
    pub numbers: Vec<u32>,
    /// Where those of each location start, and where the last ones end.
    bounds: Vec<u32>,
}

impl Numbered {
    pub fn new(profile: &Profile, mut number: impl FnMut(Call, Option<&Frame>) -> u32) -> Self {
        let (mut numbers, mut bounds) = (Vec::new(), vec![0]);
        for location in &profile.locations {
            calls_at(location).for_each(|(call, frame)| numbers.push(number(call, frame)));
            bounds.push(numbers.len() as u32);
        }
        Self { numbers, bounds }
    }

    /// The positions in [`Self::numbers`] of a location's calls, innermost first.
    #[inline]
    pub fn sites(&self, location: u32) -> Range<usize> {
        let at = location as usize;
        self.bounds[at] as usize..self.bounds[at + 1] as usize
    }

    /// Leaf first.
    pub fn path(&self, sample: &Sample) -> impl DoubleEndedIterator<Item = u32> {
        sample
            .stack
            .iter()
            .flat_map(|&at| &self.numbers[self.sites(at)])
            .copied()
    }

    /// Makes `path` that of `sample`.
    pub fn spell(&self, sample: &Sample, path: &mut Vec<u32>) {
        path.clear();
        self.path(sample).for_each(|number| path.push(number));
    }
}

pub(crate) fn project(labels: &Labels, names: &[&str]) -> Labels {
    let pairs = names.iter().filter_map(|&name| labels.get_key_value(name));
    pairs
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
