//! The labels and the rules that an operator configures.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use profiler_store::{Labels, Selector, label};

use super::set;

const ACTIONS: &str = "`set NAME=VALUE`, `rename OLD to NEW`, `remove NAME`, `drop` or `keep`";

/// `NAME=VALUE`, for every sample.
#[derive(Clone, Debug, PartialEq)]
pub struct StaticLabel {
    pub(super) name: Arc<str>,
    pub(super) value: String,
}

impl FromStr for StaticLabel {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = Words(text);
        let (name, value) = words.assignment()?;
        words.end()?;
        let value = value.into();
        Ok(Self { name, value })
    }
}

/// One rule a line, each `ACTION [if SELECTOR]`.
#[derive(Clone, Debug)]
pub struct Rules {
    text: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    action: Action,
    condition: Selector,
}

#[derive(Clone, Debug)]
enum Action {
    Set(Arc<str>, Vec<Piece>),
    Rename(Arc<str>, Arc<str>),
    Remove(Arc<str>),
    Drop,
    Keep,
}

/// A part of the value that a rule sets.
#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Label(Arc<str>),
    /// Of the condition's regular expressions, from zero.
    Group(usize),
}

impl Rules {
    /// `None` if the samples with these labels are unwanted.
    pub(super) fn apply(&self, labels: Labels) -> Option<Labels> {
        (self.rules.iter()).try_fold(labels, |labels, rule| rule.apply(labels))
    }
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl FromStr for Rules {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        ensure!(!lines.is_empty(), "expected {ACTIONS}");
        let rules = lines.iter().map(|line| {
            Rule::parse(line).map_err(|error| match lines.len() {
                1 => anyhow!("{error:#}"),
                _ => anyhow!("in `{}`: {error:#}", line.trim()),
            })
        });
        Ok(Self {
            rules: rules.collect::<Result<_>>()?,
            text: lines.join("\n"),
        })
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self> {
        let mut words = Words(line);
        let action = match words.next() {
            "set" => {
                let (name, value) = words.assignment()?;
                Action::Set(name, pieces(value)?)
            }
            "rename" => {
                let old = words.removable_name()?;
                ensure!(words.next() == "to", "expected `rename OLD to NEW`");
                Action::Rename(old, name(words.next())?)
            }
            "remove" => Action::Remove(words.removable_name()?),
            "drop" => Action::Drop,
            "keep" => Action::Keep,
            other => bail!("{other:?} is no action: expected {ACTIONS}"),
        };

        let is_filter = matches!(action, Action::Drop | Action::Keep);
        let condition = match words.next() {
            "if" if !words.0.trim().is_empty() => {
                words.0.trim().parse().context("bad selector after `if`")?
            }
            "if" => bail!("expected a selector after `if`, such as {{process=\"java\"}}"),
            _ if is_filter => bail!(
                "`drop` and `keep` choose samples, and need `if SELECTOR`. To drop a label, write \
                 `remove NAME`"
            ),
            "" => Selector::default(),
            other => bail!("expected `if` or the end, not {other:?}. Quote a value with spaces"),
        };

        let groups = condition.groups(&Labels::new()).len();
        if let Action::Set(_, pieces) = &action {
            for piece in pieces {
                if let Piece::Group(group) = piece {
                    let number = group + 1;
                    ensure!(*group < groups, "the selector has no group for ${number}");
                }
            }
        }
        Ok(Self { action, condition })
    }

    fn apply(&self, mut labels: Labels) -> Option<Labels> {
        match (&self.action, self.condition.matches(&labels)) {
            (Action::Drop, true) | (Action::Keep, false) => return None,
            (Action::Set(name, pieces), true) => {
                let groups = self.condition.groups(&labels);
                let value: String = (pieces.iter())
                    .map(|piece| match piece {
                        Piece::Text(text) => text,
                        Piece::Label(name) => labels.get(name).map_or("", |value| value),
                        Piece::Group(group) => groups[*group],
                    })
                    .collect();
                set(&mut labels, name, &value);
            }
            (Action::Rename(old, new), true) => {
                let value = labels.remove(old).unwrap_or_default();
                set(&mut labels, new, &value);
            }
            (Action::Remove(name), true) => drop(labels.remove(name)),
            _ => {}
        }
        Some(labels)
    }
}

/// The text that has yet to be read.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    /// Empty at the end.
    fn next(&mut self) -> &'a str {
        let text = self.0.trim_start();
        // A selector may follow `if` at once.
        let end = match text.starts_with("if{") {
            true => 2,
            false => text.find(char::is_whitespace).unwrap_or(text.len()),
        };
        self.0 = &text[end..];
        &text[..end]
    }

    fn end(&mut self) -> Result<()> {
        let rest = self.next();
        ensure!(
            rest.is_empty(),
            "{rest:?} is left over. Quote a value with spaces"
        );
        Ok(())
    }

    fn removable_name(&mut self) -> Result<Arc<str>> {
        let name = name(self.next())?;
        ensure!(
            &*name != label::SERVICE_NAME,
            "every sample has a service_name. Copy it with `set NAME=${{service_name}}`"
        );
        Ok(name)
    }

    /// `NAME=WORD`, or `NAME="SOME WORDS"`.
    fn assignment(&mut self) -> Result<(Arc<str>, &'a str)> {
        let (left, right) = self.0.split_once('=').context("expected NAME=VALUE")?;
        let name = name(left.trim())?;
        self.0 = right.trim_start();
        let value = match self.0.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let (value, rest) = self.0[1..]
                    .split_once(quote)
                    .context("a quote is not closed")?;
                self.0 = rest;
                value
            }
            _ => self.next(),
        };
        ensure!(!value.is_empty(), "{name} has no value");
        Ok((name, value))
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// As Prometheus allows them, since labels are exported.
fn name(text: &str) -> Result<Arc<str>> {
    let starts_well = text.starts_with(|c: char| !c.is_ascii_digit()) && !text.starts_with("__");
    ensure!(
        starts_well && text.chars().all(is_in_name),
        "{text:?} is no label name: use letters, digits and `_`, with no digit or `__` first"
    );
    Ok(text.into())
}

/// Splits a value at `$1`, `${1}`, `${NAME}` and `$$`.
fn pieces(mut value: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = value.split_once('$') {
        pieces.push(Piece::Text(text.into()));
        let digits = rest
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(rest.len());
        let reference;
        (reference, value) = match rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}').context("`${` is not closed")?,
            None if rest.starts_with('$') => rest.split_at(1),
            None if digits > 0 => rest.split_at(digits),
            None => bail!("write a group as $1, a label as ${{NAME}}, and a dollar sign as $$"),
        };
        pieces.push(match reference.parse::<usize>() {
            Ok(number) => Piece::Group(number.checked_sub(1).context("groups start at $1")?),
            Err(_) if reference == "$" => Piece::Text("$".into()),
            Err(_) => Piece::Label(name(reference)?),
        });
    }
    pieces.push(Piece::Text(value.into()));
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAVA: &str = "process=java service_name=java unit=app-cart-eu.service";

    fn apply(rules: &Rules) -> Option<String> {
        let pairs = JAVA.split(' ').filter_map(|pair| pair.split_once('='));
        let labels = rules.apply(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )?;
        let pairs = labels.iter().map(|(name, value)| format!("{name}={value}"));
        Some(pairs.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn rules_act_in_order_on_the_labels_that_match() {
        for (rules, expected) in [
            (
                r#"set service_name=$1 if {process="java", unit=~"app-(.+)-(..)\\.service"}
                   remove unit"#,
                Some("process=java service_name=cart"),
            ),
            (
                "set a = \"${2}x $$ ${process}\" if{process=~'(j).*', unit=~'app-(.*?)-.*'}\r\n\r\nremove unit\r\n",
                Some("a=cartx $ java process=java service_name=java"),
            ),
            (
                "rename unit to service_name",
                Some("process=java service_name=app-cart-eu.service"),
            ),
            ("set service_name=x if process=~'jav'", Some(JAVA)),
            ("set service_name=${absent}", Some(JAVA)),
            ("rename absent to process", Some(JAVA)),
            ("drop if {process='java'}", None),
            ("drop if {process!='java'}", Some(JAVA)),
            ("keep if {namespace='shop'}", None),
            ("set a=b\nkeep if {a='b'}\nremove a", Some(JAVA)),
        ] {
            assert_eq!(
                apply(&rules.parse().unwrap()).as_deref(),
                expected,
                "{rules}"
            );
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (rules, complaint) in [
            (" ", "expected `set"),
            ("replace a=b", "\"replace\" is no action"),
            ("set a", "expected NAME=VALUE"),
            ("set a=", "a has no value"),
            ("set a.b=c", "\"a.b\" is no label name"),
            ("set __name__=c", "no label name"),
            ("set a=two words", "Quote a value"),
            ("set a='b", "not closed"),
            ("set a=$2 if {b=~'(.)'}", "no group for $2"),
            ("set a=$1 if {b!~'(.)'}", "no group for $1"),
            ("set a=$0", "start at $1"),
            ("set a=$process", "a label as ${NAME}"),
            ("set a=b if", "expected a selector"),
            ("set a=b if {c=~'('}", "bad regular expression"),
            ("drop", "need `if SELECTOR`"),
            ("drop thread", "`remove NAME`"),
            ("remove service_name", "every sample has"),
            ("rename a b", "rename OLD to NEW"),
            ("remove a\nremove 1", "in `remove 1`"),
        ] {
            let error = rules.parse::<Rules>().unwrap_err().to_string();
            assert!(error.contains(complaint), "{rules:?} gave {error}");
        }
    }

    #[test]
    fn static_labels_may_be_spaced_and_quoted() {
        for text in ["team=a=b", " team = a=b\r", "team='a=b'"] {
            let StaticLabel { name, value } = text.parse().unwrap();
            assert_eq!((&*name, &*value), ("team", "a=b"));
        }
        for text in ["team", "team=", "=a", "team=a env=b"] {
            assert!(text.parse::<StaticLabel>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_leaves_a_service() {
        let starts = [
            "set a=",
            "set service_name=",
            "rename unit to ",
            "remove ",
            "keep",
            "",
        ];
        let pieces = [
            "a",
            "é",
            "$",
            "$1",
            "${",
            "}",
            "${unit}",
            " ",
            "\"",
            "'",
            "=",
            "\n",
            " if ",
            "{",
            " if {unit=~'(a)?(.*)'}",
            "service_name",
            "99999999999999999999",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let mut accepted = 0;
        for _ in 0..10_000 {
            let mut text = random.choice(starts).unwrap().to_owned();
            text.extend((0..random.usize(..5)).filter_map(|_| random.choice(pieces)));
            if let Some(labels) = text.parse().ok().as_ref().and_then(apply) {
                assert!(labels.contains("service_name="), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
