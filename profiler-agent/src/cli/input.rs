//! What `top`, `report` and `diff` read: a selection of an agent's history, or of a saved profile.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use profiler_store::format::{MAX_PPROF_BYTES, read_pprof};
use profiler_store::{Budget, FunctionPattern, Profile, Saved, Selector};
use tonic::Status;

use super::client::{Client, ClientArgs};
use super::progress::Downloads;
use super::show::ends;
use super::time::{Moment, parse_moment};
use crate::answer::{Context, Question};
use crate::api::{self, selection::Since};
use crate::collect::Measure;
use crate::history::now_unix_nanos;
use crate::symbolize::{DebugOptions, name_profile};

#[derive(clap::Args, Debug)]
pub struct InputArgs {
    /// What to show, of the types that the agent collects [default: cpu, or a file's own]
    #[arg(long, value_name = "TYPE", value_parser = Measure::PROFILES)]
    profile: Option<String>,
    /// Only the samples with these labels, as in '{service_name="api"}'
    #[arg(long, value_parser = checked::<Selector>)]
    pub selector: Option<String>,

    /// Where the range begins: 15m, 03:12, '2027-01-02 03:12', RFC 3339 or seconds since the epoch
    /// [default: five minutes before its end]
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    pub since: Option<Moment>,

    /// Where the range ends [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    pub until: Option<Moment>,

    /// Only the stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX", value_parser = checked::<FunctionPattern>)]
    focus: Option<String>,

    /// No stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX", value_parser = checked::<FunctionPattern>)]
    ignore: Option<String>,

    #[command(flatten)]
    client: ClientArgs,

    #[command(flatten)]
    pub debug: DebugOptions,
}

/// Gives the text itself, for the agent to parse again.
pub fn checked<T: std::str::FromStr>(text: &str) -> Result<String, T::Err> {
    text.parse::<T>().map(|_| text.to_owned())
}

pub enum Input {
    Agent(Box<Client>),
    /// A file, or what an agent gave to be named here.
    Local(Box<Saved>),
}

impl InputArgs {
    pub fn selection(&self) -> Result<api::Selection> {
        let now = now_unix_nanos();
        let [since, until] = [self.since, self.until].map(|at| at.map(|at| at.resolve(now)));
        ensure!(
            since.is_none_or(|since| since < until.unwrap_or(now)),
            "--since must be before --until, which by default is now"
        );
        let since = match (self.since, until) {
            // The agent's own clock decides.
            (Some(Moment::Ago(time)), None) => Some(Since::Last(time.try_into()?)),
            _ => since.map(|since| Since::Start(api::timestamp(since))),
        };
        Ok(api::Selection {
            since,
            end: until.map(api::timestamp),
            selector: self.selector.clone().unwrap_or_default(),
            focus: self.focus.clone().unwrap_or_default(),
            ignore: self.ignore.clone().unwrap_or_default(),
            profile_type: self.profile.clone().unwrap_or_default(),
        })
    }

    /// Whether frames are named here, so that no question can go straight to the agent.
    pub fn names_frames(&self) -> bool {
        self.debug.has_sources()
    }

    pub fn refuse_range(&self) -> Result<()> {
        ensure!(
            self.since.is_none() && self.until.is_none(),
            "--since and --until do not apply to a file, whose samples have no times"
        );
        Ok(())
    }

    pub fn agent(&self) -> Result<Input> {
        Ok(Input::Agent(self.client.client()?.into()))
    }

    /// Something that can answer questions about `selection`.
    pub async fn open(&self, file: Option<&Path>, selection: &api::Selection) -> Result<Input> {
        if file.is_none() && !self.names_frames() {
            return self.agent();
        }
        Ok(Input::Local(self.load(file, selection).await?.into()))
    }

    /// At least the samples of `selection`, with the best names.
    pub async fn load(&self, file: Option<&Path>, selection: &api::Selection) -> Result<Saved> {
        let (profile, range) = self.fetch(file, selection).await?;
        Ok(Saved::new(profile, range))
    }

    /// The same as a plain profile, with the range that it covers.
    pub async fn fetch(
        &self,
        file: Option<&Path>,
        selection: &api::Selection,
    ) -> Result<(Profile, Range<i64>)> {
        let (profile, range) = if let Some(path) = file {
            let profile = read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let (held, wanted) = (profile.profile_type.name(), &selection.profile_type);
            ensure!(
                wanted.is_empty() || wanted == held,
                "{} is a profile of {held}, and not of {wanted}",
                path.display()
            );
            let range = profile.start_unix_nanos..profile.end_unix_nanos();
            (profile, range)
        } else {
            let mut selection = selection.clone();
            if self.names_frames() {
                // The patterns are for the names that are yet to be found.
                (selection.focus, selection.ignore) = Default::default();
            }
            let (profile, coverage) = self.client.client()?.profile(selection).await?;
            if coverage.damaged_blocks > 0 {
                log::warn!("{} damaged blocks are left out", coverage.damaged_blocks);
            }
            let [start, end] = ends(&coverage);
            (profile, start..end)
        };
        let mut downloads = Downloads::default();
        let profile = name_profile(profile, &self.debug, &mut move |progress| {
            downloads.show(&progress);
            ControlFlow::Continue(())
        })?;
        Ok((profile, range))
    }
}

impl Input {
    pub async fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        match self {
            Self::Agent(client) => client.ask(question).await,
            Self::Local(saved) => locally(saved, |context| question.answer(context)),
        }
    }
}

/// Answers as an agent would, without its limits on time and memory.
pub fn locally<T>(saved: &Saved, answer: impl FnOnce(&Context) -> Result<T, Status>) -> Result<T> {
    let answer = answer(&Context::new(saved, &Budget::default()));
    answer.map_err(|status| anyhow!("{}", status.message()))
}

/// The selected samples of a loaded profile, and what they rest on.
pub fn select(
    saved: &Saved,
    selection: api::Selection,
) -> Result<(Cow<'_, Profile>, Option<api::Coverage>)> {
    locally(saved, |context| {
        let (profile, coverage) = saved.select(&context.selection("selection", Some(selection))?);
        Ok((profile, context.coverage(&coverage)))
    })
}

fn read(path: &Path) -> Result<Profile> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_PPROF_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(read_pprof(&bytes)?)
}
