//! Prints a figure of the simulated link, for `cargo xtask bench simulated`.

use barewire_tests::sim::cluster::{incast, streaming_rate};
use barewire_tests::sim::net::Links;

const USAGE: &str = "usage: simulated_link loss|incast|fairness SEED";

fn main() {
    let seed = std::env::args().nth(2).and_then(|it| it.parse().ok()).expect(USAGE);
    // The hard case: a shallow switch, which drops and never marks.
    let crowd = || incast(seed, Links { switch_buffer: 128 << 10, ..Links::default() }, 64);
    let figure = match std::env::args().nth(1).as_deref() {
        Some("loss") => streaming_rate(seed, 0.01) / streaming_rate(seed, 0.0),
        Some("incast") => crowd().0,
        Some("fairness") => crowd().1,
        _ => panic!("{USAGE}"),
    };
    println!("{figure}");
}
