//! Naming a profile after the fact, by the build IDs and addresses that it holds.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use profiler_store::{Location, Module, Origin, Profile, ProfileBuilder, Sample, Space};

use super::client::{Client, Subject};
use super::restore::{NamedSite, NamedSites, Restorer};
use super::{DebugOptions, OnProgress};
use crate::worker::Worker;

/// Above the IDs of the modules that a collector knows.
const FIRST_KEY: u64 = 1 << 32;

/// Adds the names, lines, inlined frames and tail calls that the files of `options` offer.
///
/// It needs no privileges, and the profile may be of either architecture. No name is lost.
pub fn name_profile(
    profile: Profile,
    options: &DebugOptions,
    on_progress: &mut OnProgress,
) -> Result<Profile> {
    if !options.has_sources() {
        return Ok(profile);
    }
    let mut client = Client::new(Worker::start()?, options)?;
    Ok(name_with(&mut client, &profile, on_progress))
}

pub(super) fn name_with(
    client: &mut Client,
    profile: &Profile,
    on_progress: &mut OnProgress,
) -> Profile {
    let mut members: HashMap<&Arc<Module>, Vec<usize>> = HashMap::default();
    for (n, location) in profile.locations.iter().enumerate() {
        if location.space == Space::User
            && location.module.build_id.is_some()
            && !is_restored(location)
        {
            members.entry(&location.module).or_default().push(n);
        }
    }
    let subjects = (FIRST_KEY..)
        .zip(&members)
        .map(|(key, (&info, members))| Subject {
            key,
            info,
            file: None,
            may_fetch: !members.iter().any(|&n| has_lines(&profile.locations[n])),
        });
    let subjects: Vec<_> = subjects.collect();
    client.fetch(&subjects, on_progress);

    let mut sites: Vec<_> = (profile.locations.iter())
        .map(|location| (NamedSite::opaque(location.clone()), None))
        .collect();
    for subject in &subjects {
        let members = &members[subject.info];
        // A profile does not say which addresses are in calls. But only a call passes for one.
        let addresses: Vec<_> = members
            .iter()
            .map(|&n| (profile.locations[n].address, true))
            .collect();
        for (&n, named) in members.iter().zip(client.name(subject, &addresses)) {
            let old = &profile.locations[n];
            let mut site = NamedSite::new(subject.info, old.address, named);
            if detail(&site.location) <= detail(old) {
                site.location = old.clone();
            }
            sites[n] = (site, Some(subject));
        }
    }

    let (mut named, mut restorer) = (NamedSites::default(), Restorer::default());
    let stacks = profile.samples.iter().map(|sample| {
        let mut stack: Vec<u32> = Vec::with_capacity(sample.stack.len());
        let mut earlier = Vec::new();
        for &caller in &sample.stack {
            let (site, module) = &sites[caller as usize];
            if is_restored(&site.location) && !stack.is_empty() {
                earlier.push(site.location.clone());
                continue;
            }
            if let Some(&next) = stack.last() {
                let (next_site, next_module) = &sites[next as usize];
                let restored = named.restored.entry([next, caller]).or_insert_with(|| {
                    match site.may_hide_calls(next_site) {
                        true => {
                            restorer.between(client, (site, *module), (next_site, *next_module))
                        }
                        false => Vec::new(),
                    }
                });
                // The recorder may have had files that are not here.
                let worth =
                    |chain: &[Arc<Location>]| (chain.len(), chain.iter().any(|at| has_lines(at)));
                if worth(&earlier) > worth(restored) {
                    restored.clone_from(&earlier);
                }
                earlier.clear();
            }
            stack.push(caller);
        }
        stack
    });
    let stacks: Vec<_> = stacks.collect();
    named.locations = sites.into_iter().map(|(site, _)| site.location).collect();

    let mut builder = ProfileBuilder::new();
    let locate = named.intern(&mut builder, |_| false);
    let labels: Vec<_> = profile
        .label_sets
        .iter()
        .map(|set| builder.intern_labels(set.clone()))
        .collect();
    let samples = profile.samples.iter().zip(stacks).map(|(sample, stack)| {
        builder.add_sample(Sample {
            labels: labels[sample.labels as usize],
            stack: locate(&stack),
            truncated: sample.truncated.clone(),
            weight: sample.weight,
        })
    });
    let samples: Vec<_> = samples.collect();
    builder.add_ticks(&profile.ticks, &samples);
    Profile {
        profile_type: profile.profile_type.clone(),
        start_unix_nanos: profile.start_unix_nanos,
        duration_nanos: profile.duration_nanos,
        period_nanos: profile.period_nanos,
        lost: profile.lost,
        ..builder.build()
    }
}

fn is_restored(location: &Location) -> bool {
    location
        .frames
        .last()
        .is_some_and(|frame| frame.origin == Origin::Restored)
}

fn has_lines(location: &Location) -> bool {
    location.frames.iter().any(|frame| frame.line != 0)
}

/// Greater for the location that says more.
fn detail(location: &Location) -> impl Ord {
    (has_lines(location), location.frames.len())
}
