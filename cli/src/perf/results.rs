//! What a trial measured, for people and as JSON.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;
use serde_json::json;

use super::control::Tally;
use super::{Op, Options, Test, Trial};
use crate::console;
use crate::failure::{Failure, Result};
use crate::units::{self, rate, scaled};

/// What the client saw of a trial.
#[derive(Default)]
pub struct Sample {
    pub sent: u64,
    pub damaged: u64,
    pub retransmits: u64,
    /// Answers that came too late to be timed.
    pub late: u64,
    /// In nanoseconds. It is made when first needed.
    pub round_trips: Option<Histogram<u64>>,
}

impl Sample {
    #[inline]
    pub fn time(&mut self, round_trip: Duration) {
        const AN_HOUR: u64 = 3_600_000_000_000;
        if self.round_trips.is_none() {
            self.round_trips = Histogram::new_with_max(AN_HOUR, 3).ok();
        }
        if let Some(histogram) = &mut self.round_trips {
            histogram.saturating_record(round_trip.as_nanos() as u64);
        }
    }
}

#[derive(Serialize)]
pub struct Measured {
    op: Op,
    test: Test,
    size: usize,
    /// Those that were delivered; in a latency test, the round trips.
    messages: u64,
    lost: u64,
    damaged: u64,
    retransmits: u64,
    seconds: f64,
    messages_per_second: f64,
    bytes_per_second: f64,
    verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ns: Option<Latency>,
}

/// Half a round trip.
#[derive(Serialize)]
struct Latency {
    mean: f64,
    p50: f64,
    p99: f64,
    p999: f64,
}

impl Measured {
    pub fn new(trial: Trial, sample: Sample, theirs: Tally, elapsed: Duration) -> Self {
        let Trial { op, test, size, verify } = trial;
        let timed = sample.round_trips.as_ref().map_or(0, Histogram::len);
        let arrived = match test {
            // The server hears of a write only if it is to check it.
            _ if op == Op::Write && verify => theirs.received,
            _ if op.is_one_sided() => sample.sent,
            Test::Lat => timed + sample.late + sample.damaged,
            _ => theirs.received,
        };
        // A network may repeat a datagram, but that is no gain.
        let messages = arrived.min(sample.sent);
        let (damaged, seconds) = (sample.damaged.max(theirs.damaged), elapsed.as_secs_f64());
        let latency_ns = sample.round_trips.map(|round_trips| {
            let [p50, p99, p999] =
                [0.5, 0.99, 0.999].map(|part| round_trips.value_at_quantile(part) as f64 / 2.0);
            Latency { mean: round_trips.mean() / 2.0, p50, p99, p999 }
        });
        Self {
            op,
            test,
            size,
            messages,
            lost: sample.sent - messages,
            damaged,
            retransmits: sample.retransmits + theirs.retransmits,
            seconds,
            messages_per_second: rate(messages, seconds),
            bytes_per_second: rate(messages, seconds) * size as f64,
            verified: verify && messages > 0 && damaged == 0,
            latency_ns,
        }
    }
}

fn row(cells: impl IntoIterator<Item = impl fmt::Display>) -> String {
    cells.into_iter().map(|cell| format!("{cell:>12}")).collect()
}

pub fn heading(test: Test) -> String {
    let figures: &[_] = match test {
        Test::Lat => &["mean", "p50", "p99", "p99.9"],
        _ => &["messages", "bandwidth"],
    };
    row([&["size"], figures, &["lost", "resent"]].concat())
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cells = vec![units::bytes(self.size as u64)];
        match (self.test, &self.latency_ns) {
            (_, Some(it)) => {
                cells.extend([it.mean, it.p50, it.p99, it.p999].map(units::nanoseconds))
            }
            (Test::Lat, None) => cells.extend(["-"; 4].map(String::from)),
            _ => cells.extend([
                scaled(self.messages_per_second, "/s"),
                scaled(self.bytes_per_second, "B/s"),
            ]),
        }
        cells.extend([self.lost, self.retransmits].map(|count| count.to_string()));
        write!(f, "{}{}", row(cells), if self.verified { "  verified" } else { "" })
    }
}

/// Prints the JSON, and fails if a trial delivered nothing or anything wrong.
pub fn conclude(results: &[Measured], options: &Options) -> Result {
    match results {
        _ if !options.traffic.json => {}
        [only] if options.size.is_some() => console::print(json!(only))?,
        _ => console::print(json!({ "results": results }))?,
    }
    for Measured { size, messages, lost, damaged, .. } in results {
        if *damaged > 0 {
            let why = format!("{damaged} of {messages} messages of {size} bytes arrived damaged");
            return Err(Failure::new(why));
        }
        if *messages == 0 && *lost > 0 {
            let why =
                format!("all {lost} messages of {size} bytes were lost; check the path's MTU");
            return Err(Failure::new(why));
        }
    }
    Ok(())
}
