//! How good a profile is, and which files are to blame.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::intern::Map;
use crate::{Module, Profile, Weight};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub total: Weight,
    /// Stacks that reach their root.
    pub whole: Weight,
    /// Stacks in which every location has a name.
    pub named: Weight,
    /// Where stacks stop short and why, heaviest first.
    pub truncated_in: Vec<Blame>,
    /// The modules with nameless locations, heaviest first. A stack counts once for each.
    pub unnamed_in: Vec<(Arc<Module>, Weight)>,
}

/// The stacks that stop in one module for one reason.
#[derive(Clone, Debug, PartialEq)]
pub struct Blame {
    /// The module of the outermost location. `None` for an empty stack.
    pub module: Option<Arc<Module>>,
    pub reason: Arc<str>,
    pub weight: Weight,
}

impl Summary {
    /// From 0 to 1.
    pub fn whole_share(&self) -> f64 {
        self.whole.share_of(self.total)
    }

    /// From 0 to 1.
    pub fn named_share(&self) -> f64 {
        self.named.share_of(self.total)
    }
}

impl Profile {
    pub fn summary(&self) -> Summary {
        let (mut whole, mut named) = (Weight::default(), Weight::default());
        let mut truncated = Map::<_, Weight>::default();
        let mut unnamed = Map::<_, (Weight, usize)>::default();
        for (number, sample) in self.samples.iter().enumerate() {
            let stack = || sample.stack.iter().map(|&at| &self.locations[at as usize]);
            match &sample.truncated {
                None => whole += sample.weight,
                Some(reason) => {
                    let module = stack().next_back().map(|location| &location.module);
                    *truncated.entry((module, reason)).or_default() += sample.weight;
                }
            }
            let mut nameless = stack().filter(|at| at.frames.is_empty()).peekable();
            if nameless.peek().is_none() {
                named += sample.weight;
            }
            for location in nameless {
                let unseen = (Weight::default(), usize::MAX);
                let (weight, last_seen_in) = unnamed.entry(&location.module).or_insert(unseen);
                if std::mem::replace(last_seen_in, number) != number {
                    *weight += sample.weight;
                }
            }
        }

        truncated.sort_by_key(|_, weight| Reverse(weight.nanos));
        unnamed.sort_by_key(|_, (weight, _)| Reverse(weight.nanos));
        let truncated = truncated
            .into_iter()
            .map(|((module, reason), weight)| Blame {
                module: module.cloned(),
                reason: reason.clone(),
                weight,
            });
        let unnamed = unnamed.into_iter();
        Summary {
            total: self.total(),
            whole,
            named,
            truncated_in: truncated.collect(),
            unnamed_in: unnamed
                .map(|(module, (weight, _))| (module.clone(), weight))
                .collect(),
        }
    }
}
