//! A TOML file as one more source of a command's flags.
//!
//! Keys are turned into flags and parsed by clap. So every flag is a key, with the same checks,
//! and nothing is declared twice. A flag wins over its variable, and that over its key.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use toml::{Spanned, Value};

use crate::text::TextFile;

const CONFIG: &str = "config";

/// The flags of `T`, and `--config`.
pub struct Configured<T> {
    matches: ArgMatches,
    flags: PhantomData<T>,
}

impl<T: Args> Configured<T> {
    pub fn resolve(self) -> Result<T> {
        let Some(path) = self.matches.get_one::<PathBuf>(CONFIG) else {
            return Ok(T::from_arg_matches(&self.matches)?);
        };
        let mut command = T::augment_args(Command::new("profiler"))
            .no_binary_name(true)
            .disable_help_flag(true);
        command.build();
        let text = TextFile::read(path)?.text;
        let mut words = self.words_of_file(&command, path, &text)?;
        for arg in command.get_arguments() {
            let id = arg.get_id().as_str();
            if self.matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = self.matches.get_raw(id).into_iter().flatten();
                words.extend(values.map(|value| word(arg, value)));
            }
        }
        let matches = command.try_get_matches_from(words).map_err(first_line);
        let matches = matches.with_context(|| path.display().to_string())?;
        Ok(T::from_arg_matches(&matches)?)
    }

    /// The flags that the file stands for, less those that are overridden.
    fn words_of_file(&self, command: &Command, path: &Path, text: &str) -> Result<Vec<OsString>> {
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text)
            .map_err(|error| anyhow!("{}: {}", path.display(), error.to_string().trim_end()))?;
        let mut all = Vec::new();
        for (key, value) in &table {
            let line = text[..key.span().start].matches('\n').count() + 1;
            let (arg, words) = translate(command, key.get_ref(), value)
                .with_context(|| format!("{}, line {line}", path.display()))?;
            if !self.overrides(command, arg) {
                all.extend(words);
            }
        }
        Ok(all)
    }

    /// Whether a flag or variable sets `arg`, or something that excludes it.
    fn overrides(&self, command: &Command, arg: &Arg) -> bool {
        let excludes = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
        let mut given = command.get_arguments().filter(|other| {
            self.matches.value_source(other.get_id().as_str()) > Some(ValueSource::DefaultValue)
        });
        given.any(|other| other == arg || excludes(other, arg) || excludes(arg, other))
    }
}

/// The flag that `key` names, and the checked words that give it `value`.
fn translate<'a>(
    command: &'a Command,
    key: &str,
    value: &Value,
) -> Result<(&'a Arg, Vec<OsString>)> {
    let long = key.replace('_', "-");
    let Some(arg) = (command.get_arguments()).find(|arg| arg.get_long() == Some(&long)) else {
        let keys: Vec<_> = command.get_arguments().filter_map(Arg::get_long).collect();
        bail!("unknown key {key:?}: the keys are {}", keys.join(", "));
    };
    let values = match (arg.get_action(), value) {
        (ArgAction::SetTrue, Value::Boolean(true)) => std::slice::from_ref(value),
        (ArgAction::SetTrue, Value::Boolean(false)) => &[],
        (ArgAction::SetTrue, _) => bail!("{key} must be true or false, without quotes"),
        // Or an empty list of processes would mean all of them.
        (ArgAction::Append, Value::Array(values)) if values.is_empty() => bail!("{key} is empty"),
        (ArgAction::Append, Value::Array(values)) => values,
        _ => std::slice::from_ref(value),
    };
    let words = values.iter().map(|value| {
        let text = match value {
            Value::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                bail!("{key} is not UTF-8: save the file as that")
            }
            Value::String(text) => text.clone(),
            Value::Integer(number) => number.to_string(),
            Value::Boolean(_) if !arg.get_action().takes_values() => String::new(),
            other => bail!("{key} cannot be of the type {}", other.type_str()),
        };
        Ok(word(arg, text.as_ref()))
    });
    let words = words.collect::<Result<Vec<_>>>()?;
    let alone = command.clone().mut_args(|arg| arg.env(None));
    alone.try_get_matches_from(&words).map_err(first_line)?;
    Ok((arg, words))
}

fn word(arg: &Arg, value: &OsStr) -> OsString {
    let mut word = OsString::from(format!("--{}", arg.get_long().unwrap_or_default()));
    if arg.get_action().takes_values() {
        word.push("=");
        word.push(value);
    }
    word
}

/// clap's complaint, without its advice on the command line.
fn first_line(error: clap::Error) -> anyhow::Error {
    let text = error.to_string();
    let line = text.lines().next().unwrap_or_default();
    anyhow!("{}", line.trim_start_matches("error: "))
}

impl<T: Args> Args for Configured<T> {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .env("PROFILER_CONFIG")
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .help("A TOML file whose keys are these flags");
        T::augment_args(command).arg(config)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T> FromArgMatches for Configured<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            matches: matches.clone(),
            flags: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.matches = matches.clone();
        Ok(())
    }
}
