//! The reliable link on the simulated network. Time is virtual, so every run gives the same figures.

use anyhow::{Context, Result};
use xshell::cmd;

use super::Bench;
use super::pairing::quartiles;
use super::report::{Goal, Report};

const SEEDS: u64 = 5;

/// A figure's name, its arguments to `simulated_link`, and what is needed.
#[rustfmt::skip]
const FIGURES: [(&str, &str, Goal); 11] = [
    ("simulated 1% loss: goodput over loss-free", "loss", Goal::AtLeast(0.9)),
    ("simulated 64-to-1 incast: goodput over link rate", "incast", Goal::AtLeast(0.85)),
    ("simulated 64-to-1 incast: Jain's fairness", "fairness", Goal::AtLeast(0.9)),
    ("simulated 100 Gbit/s, 100 µs: goodput over link rate", "alone 100000 100 1 100", Goal::AtLeast(0.85)),
    ("simulated 10 Gbit/s, 10 ms: goodput over link rate", "alone 10000 10000 1 50", Goal::AtLeast(0.85)),
    ("simulated 25 Gbit/s, 20 µs, a buffer of 4 paths: over CUBIC", "cubic 25000 20 4 5000", FAIR),
    ("simulated 25 Gbit/s on every cable, the same: over CUBIC", "rack 25000 20 4 5000", FAIR),
    ("simulated 10 Gbit/s, 200 µs, a buffer of 1 path: over CUBIC", "cubic 10000 200 1 2000", FAIR),
    ("simulated 100 Mbit/s, 20 ms, a buffer of 0.1 paths: over CUBIC", "cubic 100 20000 0.1 2000", FAIR),
    ("simulated 100 Mbit/s, 20 ms, a buffer of 1 path: over CUBIC", "cubic 100 20000 1 2000", FAIR),
    ("simulated 100 Mbit/s, 20 ms, a buffer of 4 paths: over CUBIC", "cubic 100 20000 4 4000", FAIR),
];
const FAIR: Goal = Goal::Between(0.5, 2.0);

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let program = bench.program("simulated_link");
    for (name, arguments, goal) in FIGURES.into_iter().filter(|it| bench.wants(it.0)) {
        let measure = |seed: u64| {
            let printed = cmd!(bench.sh, "{program}")
                .arg(seed.to_string())
                .args(arguments.split(' '))
                .read()?;
            printed.parse().context("it printed no number")
        };
        let values: Vec<f64> = (1..=SEEDS).map(measure).collect::<Result<_>>()?;
        let [least, most] =
            [f64::min, f64::max].map(|pick| values.iter().copied().fold(values[0], pick));
        let [_, median, _] = quartiles(values.into_iter());
        let detail =
            format!("the median of {SEEDS} seeds is {median:.3}, from {least:.3} to {most:.3}");
        report.add(name, median, goal, detail);
    }
    Ok(())
}
