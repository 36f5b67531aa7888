//! Prints a figure of the simulated link, for `cargo xtask bench simulated`.

use std::time::Duration;

use barewire_tests::sim::cluster::{incast, lone_share, path, share_beside_cubic, streaming_rate};
use barewire_tests::sim::net::Links;

const USAGE: &str = "usage: simulated_link SEED loss|incast|fairness
       simulated_link SEED alone|cubic|rack MEGABITS RTT_MICROSECONDS BUFFER_OVER_PATH ROUND_TRIPS";

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |at: usize| arguments.get(at).and_then(|it| it.parse::<f64>().ok()).expect(USAGE);
    let seed = number(0) as u64;
    // The hard case: a shallow switch, which drops and never marks.
    let crowd = || incast(seed, Links { switch_buffer: 128 << 10, ..Links::default() }, 64);
    let links = || path(number(2) as u64, Duration::from_micros(number(3) as u64), number(4));
    let figure = match arguments.get(1).map(String::as_str) {
        Some("loss") => streaming_rate(seed, 0.01) / streaming_rate(seed, 0.0),
        Some("incast") => crowd().0,
        Some("fairness") => crowd().1,
        Some("alone") => lone_share(seed, links(), number(5) as u32),
        Some("cubic") => share_beside_cubic(seed, links(), number(5) as u32),
        // The senders' cables are no faster than the receiver's.
        Some("rack") => share_beside_cubic(seed, Links { speedup: 1, ..links() }, number(5) as u32),
        _ => panic!("{USAGE}"),
    };
    println!("{figure}");
}
