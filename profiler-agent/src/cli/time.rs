//! Times as people type and read them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use chrono::{
    DateTime, Days, Local, MappedLocalTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone,
};

use super::duration::parse_duration;

/// A number from here on is seconds since the epoch: it is 1973, or three years.
const FIRST_EPOCH_SECONDS: f64 = 1e8;
const EXAMPLES: &str = "expected a time such as 15m, 03:12, '2027-01-02 03:12', \
                        2027-01-02T03:12:00Z or 1798859520";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Ago(Duration),
    /// In nanoseconds since the epoch.
    At(i64),
}

impl Moment {
    pub fn resolve(self, now_unix_nanos: i64) -> i64 {
        match self {
            Self::Ago(time) => {
                now_unix_nanos.saturating_sub(time.as_nanos().try_into().unwrap_or(i64::MAX))
            }
            Self::At(unix_nanos) => unix_nanos,
        }
    }
}

pub fn parse_moment(text: &str) -> Result<Moment> {
    parse_at(text, &Local::now())
}

/// A time without a zone is in that of `now`.
fn parse_at<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<Moment> {
    let text = text.trim();
    if text == "now" {
        return Ok(Moment::Ago(Duration::ZERO));
    }
    let at = |time: DateTime<Zone>| {
        let nanos = time.timestamp_nanos_opt().map(Moment::At);
        nanos.context("it must be between the years 1678 and 2261")
    };
    if let Ok(seconds @ FIRST_EPOCH_SECONDS..) = text.parse::<f64>() {
        let nanos = (seconds.trunc() as i64).checked_mul(1_000_000_000);
        let nanos = nanos.and_then(|whole| whole.checked_add((seconds.fract() * 1e9) as i64));
        let nanos = nanos.context("a time since the epoch must be in seconds")?;
        return Ok(Moment::At(nanos));
    }
    let spaced = text.replacen(['T', 't'], " ", 1);
    let zoned = ["%F %T%.f %#z", "%F %R %#z"].map(|form| DateTime::parse_from_str(&spaced, form));
    if let Some(time) = zoned.into_iter().flatten().next() {
        return at(time.with_timezone(&now.timezone()));
    }
    let Some(local) = parse_local(&spaced, now.naive_local()) else {
        let ago = parse_duration(text.strip_suffix(" ago").unwrap_or(text));
        return ago.ok().map(Moment::Ago).context(EXAMPLES);
    };
    match now.timezone().from_local_datetime(&local) {
        MappedLocalTime::Single(time) => at(time),
        _ => bail!("the clocks skip or repeat {local} here: add its offset, as in +01:00"),
    }
}

/// A time without a date is the latest that has passed.
fn parse_local(text: &str, now: NaiveDateTime) -> Option<NaiveDateTime> {
    let time_of_day = |text: &str| text.trim().parse::<NaiveTime>().ok();
    if let Some(time) = time_of_day(text) {
        let days = Days::new((time > now.time()).into());
        return Some(now.date().checked_sub_days(days)?.and_time(time));
    }
    let (date, time) = text.split_once(' ').unwrap_or((text, "00:00"));
    // Or 01-02-03 would be in the year 1.
    let date = (date.find('-') == Some(4)).then(|| date.parse::<NaiveDate>().ok())??;
    Some(date.and_time(time_of_day(time)?))
}

/// In the local zone, with its offset. [`parse_moment`] reads it back.
pub fn show_time(unix_nanos: i64) -> impl std::fmt::Display {
    Local.timestamp_nanos(unix_nanos).format("%F %T %:z")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<i64> {
        let now = DateTime::parse_from_rfc3339("2027-01-02T09:00:00+01:00")?;
        let now_nanos = now.timestamp_nanos_opt().unwrap();
        Ok(parse_at(text, &now)?.resolve(now_nanos) / 1_000_000_000)
    }

    #[test]
    fn every_spelling_of_one_moment_agrees() {
        for text in [
            "1798855920",
            "1798855920.25",
            "2027-01-02T02:12:00Z",
            "2027-01-02t02:12:00.5z",
            "2027-01-01T21:12:00-05:00",
            "2027-01-02 03:12:00 +01:00",
            "2027-01-02T02:12Z",
            "2027-01-02 03:12",
            " 2027-01-02T03:12:00\r\n",
            "03:12",
            "3:12:00",
            "5h48m",
            "348 minutes ago",
            "20880",
        ] {
            assert_eq!(parse(text).unwrap(), 1_798_855_920, "{text}");
        }
        assert_eq!(parse("23:00").unwrap(), parse("10h").unwrap());
        assert_eq!(parse("2027-01-02").unwrap(), parse("9h").unwrap());
        assert_eq!(parse("now").unwrap(), parse("09:00").unwrap());
        let shown = show_time(1_798_855_920_000_000_000).to_string();
        assert_eq!(parse(&shown).unwrap(), 1_798_855_920);
    }

    #[test]
    fn doubtful_times_are_refused() {
        for text in [
            "",
            "soon",
            "-5m",
            "0",
            "nan",
            "inf",
            "25:00",
            "2027-02-30",
            "01/02/2027",
            "01-02-03",
            "1798855920000",
            "9999-01-01",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
