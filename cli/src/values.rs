//! Options' values, as people type them.

use std::net::SocketAddrV4;
use std::ops::RangeInclusive;
use std::time::Duration;

use barewire::{parse_size, parse_time};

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
    parse_time(text, Duration::from_secs(1)).map_err(|error| error.to_string())
}

pub fn ipv4_service(text: &str) -> Parsed<SocketAddrV4> {
    let address = text.replace(char::is_whitespace, "").parse();
    address.map_err(|_| "expected an IPv4 address and a UDP port, such as 10.0.0.1:9".into())
}

pub fn service(text: &str) -> Parsed<u16> {
    let number = text.trim().trim_start_matches(':').parse();
    number.map_err(|_| "expected a UDP port number, from 0 to 65535".into())
}
