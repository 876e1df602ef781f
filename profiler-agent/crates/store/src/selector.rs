//! Prometheus's label selectors: `{service_name="api", thread!~"gc.*"}`.

use std::str::FromStr;

use regex_lite::{Regex, RegexBuilder};

use crate::Labels;

const MAX_SELECTOR_BYTES: usize = 16 << 10;
const MAX_MATCHERS: usize = 64;
const MAX_COMPILED_REGEX_BYTES: usize = 256 << 10;

/// Accepts the label sets that all of its matchers accept. The default accepts every set.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    matchers: Vec<Matcher>,
}

#[derive(Clone, Debug)]
struct Matcher {
    name: String,
    pattern: Pattern,
    negated: bool,
}

#[derive(Clone, Debug)]
enum Pattern {
    Text(String),
    Regex(Regex),
}

/// A matcher, for a source that leaves the matching to a database.
pub struct Condition<'a> {
    pub label: &'a str,
    /// The value, or a regular expression that has been anchored at both ends.
    pub pattern: &'a str,
    pub is_regex: bool,
    pub negated: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("at column {column}: {problem}")]
pub struct SelectorError {
    /// In characters, from 1.
    pub column: usize,
    pub problem: String,
}

impl Selector {
    /// An absent label matches as the empty string.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matchers.iter().all(|matcher| matcher.matches(labels))
    }

    pub fn conditions(&self) -> impl Iterator<Item = Condition<'_>> {
        self.matchers.iter().map(|matcher| Condition {
            label: &matcher.name,
            pattern: match &matcher.pattern {
                Pattern::Text(text) => text,
                Pattern::Regex(regex) => regex.as_str(),
            },
            is_regex: matches!(matcher.pattern, Pattern::Regex(_)),
            negated: matcher.negated,
        })
    }

    /// Adds the matchers of `other`.
    pub fn and(&mut self, mut other: Self) -> Result<()> {
        self.matchers.append(&mut other.matchers);
        match self.matchers.len() {
            ..=MAX_MATCHERS => Ok(()),
            _ => Err(SelectorError {
                column: 1,
                problem: format!("with the others, it has more than {MAX_MATCHERS} matchers"),
            }),
        }
    }

    /// Makes the matchers on the label `old` look at `new`.
    pub fn rename(&mut self, old: &str, new: &str) {
        let on_old = self.matchers.iter_mut().filter(|m| m.name == old);
        on_old.for_each(|matcher| matcher.name = new.to_owned());
    }

    /// What is left to check of sets that all have the labels `known`. `None` if those fail.
    pub fn given(&self, known: &Labels) -> Option<Self> {
        let all = self.matchers.iter().cloned();
        let (settled, matchers): (Vec<_>, _) = all.partition(|m| known.contains_key(&*m.name));
        (settled.iter().all(|matcher| matcher.matches(known))).then_some(Self { matchers })
    }

    /// What each group of each `=~` matches, from left to right. Empty for one that does not.
    pub fn groups<'a>(&self, labels: &'a Labels) -> Vec<&'a str> {
        let mut groups = Vec::new();
        for matcher in self.matchers.iter().filter(|matcher| !matcher.negated) {
            if let Pattern::Regex(regex) = &matcher.pattern {
                let found = regex.captures(matcher.value_in(labels));
                let group = |number| Some(found.as_ref()?.get(number)?.as_str());
                groups.extend((1..regex.captures_len()).map(|n| group(n).unwrap_or_default()));
            }
        }
        groups
    }
}

impl Matcher {
    fn matches(&self, labels: &Labels) -> bool {
        let value = self.value_in(labels);
        let found = match &self.pattern {
            Pattern::Text(text) => text == value,
            Pattern::Regex(regex) => regex.is_match(value),
        };
        found != self.negated
    }

    fn value_in<'a>(&self, labels: &'a Labels) -> &'a str {
        labels.get(&*self.name).map_or("", |value| value)
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    /// The braces may be left out.
    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text };
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(parser.error(format!("it is longer than {MAX_SELECTOR_BYTES} bytes")));
        }
        let braced = parser.eat("{");
        let mut matchers = Vec::new();
        while !parser.at_end() && !parser.rest.starts_with('}') {
            if matchers.len() == MAX_MATCHERS {
                return Err(parser.error(format!("it has more than {MAX_MATCHERS} matchers")));
            }
            matchers.push(parser.matcher()?);
            if !parser.eat(",") {
                break;
            }
        }
        if braced && !parser.eat("}") {
            return Err(parser.error("expected `,` or `}`"));
        }
        if !parser.at_end() {
            return Err(parser.error("expected the end of the selector"));
        }
        Ok(Self { matchers })
    }
}

type Result<T> = std::result::Result<T, SelectorError>;

#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn error(&self, problem: impl Into<String>) -> SelectorError {
        let read = &self.text[..self.text.len() - self.rest.len()];
        SelectorError {
            column: read.chars().count() + 1,
            problem: problem.into(),
        }
    }

    fn at_end(&mut self) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.is_empty()
    }

    /// Skips white space, and `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let rest = self.rest.strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn matcher(&mut self) -> Result<Matcher> {
        let name = self.name()?;
        let operator = ["=~", "!~", "!=", "="].into_iter().find(|op| self.eat(op));
        let operator = operator.ok_or_else(|| self.error("expected `=`, `!=`, `=~` or `!~`"))?;
        self.rest = self.rest.trim_start();
        let start = *self;
        let value = self.string()?;
        let pattern = if operator.ends_with('~') {
            let bad = |error| start.error(format!("bad regular expression: {error}"));
            Pattern::Regex(anchored(&value).map_err(bad)?)
        } else {
            Pattern::Text(value)
        };
        Ok(Matcher {
            name,
            pattern,
            negated: operator.starts_with('!'),
        })
    }

    fn name(&mut self) -> Result<String> {
        if self.rest.starts_with(QUOTES) {
            return self.string();
        }
        let rest = (self.rest).trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &self.rest[..self.rest.len() - rest.len()];
        if !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(self.error("expected a label name"));
        }
        self.rest = rest;
        Ok(name.to_owned())
    }

    /// A string as in Go, or in single quotes.
    fn string(&mut self) -> Result<String> {
        let start = *self;
        let quote = self.next_char().filter(|c| QUOTES.contains(c));
        let quote = quote.ok_or_else(|| start.error("expected a value in quotes"))?;
        let mut bytes = Vec::new();
        loop {
            let here = *self;
            match self.next_char() {
                None => return Err(start.error("the string does not end")),
                Some(c) if c == quote => break,
                Some('\\') if quote != '`' => (self.escape(&mut bytes))
                    .ok_or_else(|| here.error(r"bad escape: write a backslash as `\\`"))?,
                Some(c) => push_char(&mut bytes, c),
            }
        }
        String::from_utf8(bytes).map_err(|_| start.error("the string is not UTF-8"))
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if self.rest.starts_with(|c: char| c.is_digit(8)) {
            bytes.push(self.number(3, 8)?.try_into().ok()?);
            return Some(());
        }
        match self.next_char()? {
            'x' => bytes.push(self.number(2, 16)? as u8),
            'u' => push_char(bytes, char::from_u32(self.number(4, 16)?)?),
            'U' => push_char(bytes, char::from_u32(self.number(8, 16)?)?),
            letter => bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\\"'"[r#"abfnrtv\"'"#.find(letter)?]),
        }
        Some(())
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        (0..digits).try_fold(0, |number, _| {
            Some(number * radix + self.next_char()?.to_digit(radix)?)
        })
    }
}

const QUOTES: [char; 3] = ['"', '\'', '`'];

fn push_char(bytes: &mut Vec<u8>, c: char) {
    bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
}

pub(crate) fn compile(pattern: &str) -> std::result::Result<Regex, regex_lite::Error> {
    RegexBuilder::new(pattern)
        .size_limit(MAX_COMPILED_REGEX_BYTES)
        .build()
}

/// Matches whole values, as Prometheus does.
fn anchored(pattern: &str) -> std::result::Result<Regex, regex_lite::Error> {
    // Alone first, or `a)|(b` would close the group below.
    compile(pattern)?;
    compile(&format!("^(?s:{pattern})$"))
}
