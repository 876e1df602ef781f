//! The headers of each export. Their values are secrets: no message quotes them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use crate::text::TextFile;

const FORM: &str = "must be NAME=VALUE or NAME: VALUE, in ASCII";
/// Shorter words, such as `Bearer` or a tenant's number, are no secrets.
const MIN_SECRET_BYTES: usize = 8;

pub struct Headers {
    given: HeaderMap,
    file: Option<PathBuf>,
}

impl Headers {
    pub fn new(given: &[String], file: Option<PathBuf>) -> Result<Self> {
        let given = given.iter().filter(|text| !text.trim().is_empty());
        let given: Option<HeaderMap> = given.map(|text| parse(text)).collect();
        let given = given.with_context(|| format!("--export-header {FORM}"))?;
        let headers = Self { given, file };
        headers.read().map(|_| headers)
    }

    /// With what the file holds now, which wins.
    pub fn read(&self) -> Result<HeaderMap> {
        let mut all = self.given.clone();
        let Some(path) = &self.file else {
            return Ok(all);
        };
        for (number, line) in (1..).zip(TextFile::read(path)?.lines()) {
            if !line.is_empty() && !line.starts_with('#') {
                let complaint = || format!("line {number} of {} {FORM}", path.display());
                let (name, value) = parse(line).with_context(complaint)?;
                all.insert(name, value);
            }
        }
        Ok(all)
    }
}

fn parse(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(['=', ':'])?;
    // A bare token that ends in base64's padding is no header.
    let is_value = |value: &&str| value.is_ascii() && !value.trim_matches('=').is_empty();
    let mut value: HeaderValue = Some(value.trim()).filter(is_value)?.parse().ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

/// A back end may quote what it was sent.
pub fn redact(message: &str, headers: &HeaderMap) -> String {
    let values = headers.values().filter_map(|value| value.to_str().ok());
    let words = values.flat_map(str::split_whitespace);
    let secrets = words.filter(|word| word.len() >= MIN_SECRET_BYTES);
    secrets.fold(message.to_owned(), |text, word| {
        text.replace(word, "[secret]")
    })
}
