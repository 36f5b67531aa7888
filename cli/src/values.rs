//! Options' values, as people type them.

use std::net::SocketAddrV4;
use std::ops::RangeInclusive;
use std::time::Duration;

use barewire::parse_size;

type Parsed<T> = Result<T, String>;

pub fn count(text: &str) -> Parsed<u64> {
    parse_size(text).map_err(|_| "expected a whole number such as 1000, 1_000_000 or 64k".into())
}

/// A parser of sizes and counts that lie in `range`.
pub fn within(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> + Clone {
    move |text| {
        let value = parse_size(text).map_err(|error| error.to_string())?;
        let value = usize::try_from(value).ok().filter(|value| range.contains(value));
        value.ok_or_else(|| format!("expected {} to {}", range.start(), range.end()))
    }
}

pub fn seconds(text: &str) -> Parsed<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let scale = match &text[number.len()..] {
        "ms" => Some(0.001),
        "" | "s" | "sec" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let value = number.trim().parse::<f64>().ok().zip(scale);
    value
        .and_then(|(number, scale)| Duration::try_from_secs_f64(number * scale).ok())
        .ok_or_else(|| "expected a time such as 10, 0.5, 200ms or 2min".into())
}

pub fn ipv4_service(text: &str) -> Parsed<SocketAddrV4> {
    let address = text.replace(char::is_whitespace, "").parse();
    address.map_err(|_| "expected an IPv4 address and a UDP port, such as 10.0.0.1:9".into())
}

pub fn service(text: &str) -> Parsed<u16> {
    let number = text.trim().trim_start_matches(':').parse();
    number.map_err(|_| "expected a UDP port number, from 0 to 65535".into())
}
