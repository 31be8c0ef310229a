//! Sizes, durations and times, as the config and the command line spell them.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};

/// From 1973 to 2286, where a count of milliseconds cannot be taken for one of seconds.
const PLAUSIBLE_MILLISECONDS: std::ops::Range<i64> = 100_000_000_000..10_000_000_000_000;

/// `MiB`, `Mi` and `M` count in 1,024s, and `MB` in 1,000s.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let mut text = text.trim().to_lowercase().replace('_', "");
    // To the library, `M` is `MB`.
    if text.ends_with(['k', 'm', 'g', 't']) {
        text.push('i');
    }
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|&bytes| bytes < i64::MAX as u64);
    bytes.ok_or_else(|| "expected a size, such as 64MiB or 1.5GiB".into())
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim()).map_err(|_| "expected a duration with its unit, such as 500ms or 5s".into())
}

/// Gives milliseconds since 1970. A date alone is midnight in UTC; a time of day must name its offset.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let text = text.trim().replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    if let Some(milliseconds) = text.parse().ok().filter(|count| PLAUSIBLE_MILLISECONDS.contains(count)) {
        return Ok(milliseconds);
    }
    let is_date = text.len() == "2000-01-01".len() && text.parse::<Date>().is_ok();
    match if is_date { format!("{text}T00:00Z").parse::<Timestamp>() } else { text.parse() } {
        Ok(time) if time.as_millisecond() >= 0 => Ok(time.as_millisecond()),
        Ok(_) => Err("Kafka has no times before 1970".into()),
        Err(_) if text.contains(':') && text.parse::<DateTime>().is_ok() => {
            Err(format!("the time needs a zone: write {text}Z for UTC, or an offset as in {text}+01:00"))
        }
        Err(_) => Err("expected a time, such as 2026-03-01T12:00:00Z, 2026-03-01 or milliseconds since 1970".into()),
    }
}
