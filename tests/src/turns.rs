//! For programs that `cargo xtask bench` has work in turns.

use std::error::Error;
use std::time::{Duration, Instant};

/// What such a program's functions return.
pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// How long a turn is measured for.
pub const TURN: Duration = Duration::from_millis(100);
const WARM_UP: Duration = Duration::from_millis(20);

/// Says that it is ready. Then for each line of input, repeats `step` for a turn and prints a rate.
/// `step` gives the time that `each` operations took.
pub fn take_turns(each: usize, mut step: impl FnMut() -> Result<Duration>) -> Result {
    let mut rate_over = |length| -> Result<f64> {
        let (start, mut spent, mut count) = (Instant::now(), Duration::ZERO, 0);
        while start.elapsed() < length {
            (spent, count) = (spent + step()?, count + each);
        }
        Ok(count as f64 / spent.as_secs_f64())
    };
    println!("ready");
    for _ in std::io::stdin().lines() {
        rate_over(WARM_UP)?;
        println!("{}", rate_over(TURN)?);
    }
    Ok(())
}

/// How long `work` takes.
pub fn timed(work: impl FnOnce() -> Result) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}
