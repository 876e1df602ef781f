//! The share of time that is spent at each class of instruction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use profiler_inspect::Class;
use profiler_store::format::{origin_note, printable, shorten};
use profiler_store::{Frame, Location, Module, Profile, Weight};

use super::function::full_name;
use super::lines::Lines;
use super::{Annotator, SKID, has_machine_code, percent};

const MAX_FUNCTIONS: usize = 20;
const NAME_COLUMNS: usize = 100;

/// The code whose mix is given line by line. What is inlined into a line belongs to it.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Function(Arc<str>),
    Lines(Lines),
}

impl FromStr for Subject {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match Lines::parse(text) {
            Some(lines) => lines.map(Self::Lines),
            None => Ok(Self::Function(text.into())),
        }
    }
}

impl Subject {
    fn has(&self, frame: &Frame) -> bool {
        match self {
            Self::Function(name) => frame.function == *name,
            Self::Lines(lines) => lines.has(frame),
        }
    }
}

#[derive(Default)]
struct Mix {
    total: Weight,
    by_class: BTreeMap<Class, Weight>,
    touching_memory: Weight,
}

impl Mix {
    fn add(&mut self, (class, touches_memory): (Class, bool), weight: Weight) {
        self.total += weight;
        *self.by_class.entry(class).or_default() += weight;
        if touches_memory {
            self.touching_memory += weight;
        }
    }
}

/// Rows of lines sort by this: a function or a file, a line, and the row's text.
type Row = (Arc<str>, u32, String);

impl Annotator<'_> {
    /// By function, or for a subject by line.
    pub fn mix(&mut self, subject: Option<&Subject>, out: &mut Vec<u8>) -> Result<()> {
        let profile = self.profile;
        let subject = match subject {
            Some(Subject::Function(text)) => Some(Subject::Function(full_name(profile, text)?)),
            other => other.cloned(),
        };
        let mut weights = vec![Weight::default(); profile.locations.len()];
        for sample in &profile.samples {
            if let Some(sampled) = profile.sampled_location(sample) {
                weights[sampled] += sample.weight;
            }
        }
        let mut by_module = HashMap::<_, Vec<_>>::default();
        for (location, weight) in profile.locations.iter().zip(weights) {
            if !weight.is_zero()
                && has_machine_code(location)
                && let Some(row) = row_of(location, subject.as_ref())
            {
                let sites = by_module.entry(&location.module).or_default();
                sites.push((&**location, row, weight));
            }
        }
        ensure!(
            !by_module.is_empty(),
            "no sample was taken at an instruction of that code itself. Its time, if it has any, \
             is in its callees, the kernel or an interpreter"
        );

        let (mut all, mut rows) = (Mix::default(), BTreeMap::<Row, Mix>::new());
        let mut unread = Weight::default();
        for sites in by_module.into_values() {
            let locations = Vec::from_iter(sites.iter().map(|(location, ..)| *location));
            let addresses = Vec::from_iter(locations.iter().map(|location| location.address));
            let binary = self.binaries.open(&locations, self.on_progress);
            let binary = binary.inspect_err(|error| log::warn!("{error}"));
            let decoded = binary.map(|mut binary| binary.instructions(&addresses));
            let mut decoded = decoded.into_iter().flatten();
            for (_, row, weight) in sites {
                let instruction = decoded.next().flatten();
                match instruction.and_then(|at| Some((at.class?, at.touches_memory))) {
                    Some(kind) => {
                        all.add(kind, weight);
                        rows.entry(row).or_default().add(kind, weight);
                    }
                    None => unread += weight,
                }
            }
        }
        ensure!(
            !rows.is_empty(),
            "none of the sampled instructions could be read"
        );

        let mut rows = Vec::from_iter(rows.into_iter().map(|((.., text), mix)| (text, mix)));
        let count = rows.len();
        if subject.is_none() {
            rows.sort_by_key(|(_, mix)| Reverse(mix.total.nanos));
            rows.truncate(MAX_FUNCTIONS);
        }
        let (hidden, total) = (count - rows.len(), profile.total());
        let elsewhere = total - all.total - unread;
        rows.insert(0, ("(all)".into(), all));
        let title = if subject.is_some() {
            "LINE"
        } else {
            "FUNCTION"
        };
        write_table(&rows, title, profile, out)?;
        if hidden > 0 {
            writeln!(out, "and {hidden} more")?;
        }
        for (weight, place) in [
            (unread, "at instructions that could not be read"),
            (
                if subject.is_none() {
                    elsewhere
                } else {
                    Weight::default()
                },
                "in the kernel, in code that has no file, or folded by --own-code",
            ),
        ] {
            if !weight.is_zero() {
                writeln!(out, "{} of the profile is {place}", percent(weight, total))?;
            }
        }
        Ok(writeln!(out)?)
    }
}

fn row_of(location: &Location, subject: Option<&Subject>) -> Option<Row> {
    let Some(subject) = subject else {
        let call = location.calls().next()?;
        let module = printable(call.module.name());
        // Each nameless instruction would have a row of its own.
        let text = match location.frames.is_empty() {
            true => format!("(no name) in {module}"),
            false => format!(
                "{}{} in {module}",
                shorten(&call.name, NAME_COLUMNS),
                origin_note(&call)
            ),
        };
        return Some((call.module.path.clone(), 0, text));
    };
    let frame = location.frames.iter().find(|frame| subject.has(frame))?;
    let file = frame.file.clone().unwrap_or_else(|| "??".into());
    let text = format!("{}:{}", printable(Module::name_of(&file)), frame.line);
    Some((file, frame.line, text))
}

/// The first row has every class that the others have.
fn write_table(
    rows: &[(String, Mix)],
    title: &str,
    profile: &Profile,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut classes = BTreeSet::from([
        Class::Scalar,
        Class::Vector(128),
        Class::Memory,
        Class::Branch,
    ]);
    classes.extend(rows[0].1.by_class.keys());
    let (of, total) = (&profile.profile_type, profile.total());
    let quantity = of.scale().quantity;
    writeln!(
        out,
        "Instruction mix, as shares of sampled {}. These are not counts of instructions.",
        of.title()
    )?;
    if of.counts_samples() {
        writeln!(out, "{SKID}")?;
    }
    writeln!(
        out,
        "The classes add up to a row's {quantity}. ANY MEM also has the vectors and branches that use memory.\n"
    )?;
    let [quantity, counted] = [quantity, of.counted()].map(str::to_uppercase);
    write!(out, "{quantity:>6}  {counted:>7}")?;
    for class in &classes {
        let name = match class {
            Class::Scalar => "SCALAR".into(),
            Class::Vector(bits) => format!("VEC{bits}"),
            Class::ScalableVector => "SVE".into(),
            Class::Memory => "MEMORY".into(),
            Class::Branch => "BRANCH".into(),
        };
        write!(out, "  {name:>6}")?;
    }
    writeln!(out, "  ANY MEM  {title}")?;
    for (text, mix) in rows {
        let share = |weight: Weight| format!("{:5.1}%", 100.0 * weight.share_of(mix.total));
        write!(out, "{}  {:7}", percent(mix.total, total), mix.total.count)?;
        for class in &classes {
            write!(
                out,
                "  {}",
                share(mix.by_class.get(class).copied().unwrap_or_default())
            )?;
        }
        writeln!(out, "   {}  {text}", share(mix.touching_memory))?;
    }
    Ok(())
}
