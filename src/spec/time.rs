use core::time::Duration;

use super::{invalid, tidy};
use crate::Error;

/// The spellings of each unit, and its nanoseconds.
const UNITS: [(&[&str], f64); 5] = [
    (&["us", "\u{b5}s", "\u{3bc}s", "usec", "microsecond", "microseconds"], 1e3),
    (&["ms", "msec", "millisecond", "milliseconds"], 1e6),
    (&["s", "sec", "secs", "second", "seconds"], 1e9),
    (&["m", "min", "mins", "minute", "minutes"], 60e9),
    (&["h", "hr", "hour", "hours"], 3600e9),
];

/// Reads a time as people type it, in `us`, `ms`, `s`, `min` or `h`. A bare number counts `unit`s.
///
/// ```
/// use std::time::Duration;
///
/// for text in ["90", "90s", "90 Seconds", "1.5m", "90000ms"] {
///     assert_eq!(barewire::parse_time(text, Duration::from_secs(1)), Ok(Duration::from_secs(90)));
/// }
/// ```
pub fn parse_time(text: &str, unit: Duration) -> Result<Duration, Error> {
    let text = tidy(text);
    let number = text.trim_end_matches(char::is_alphabetic);
    let is_named =
        |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(&text[number.len()..]));
    let time = || {
        let bare = (number == text).then_some(unit.as_nanos() as f64);
        let scale = bare.or_else(|| Some(UNITS.iter().find(|it| is_named(it.0))?.1))?;
        Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * scale / 1e9).ok()
    };
    time().ok_or_else(|| invalid("expected a time such as 10, 0.5, 200ms or 2min"))
}
