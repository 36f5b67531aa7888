//! The reliable link on the simulated network. Time is virtual, so every run gives the same figures.

use anyhow::{Context, Result};
use xshell::cmd;

use super::Bench;
use super::pairing::quartiles;
use super::report::{Goal, Report};

const SEEDS: u64 = 5;

/// A figure's name, what `simulated_link` calls it, and what is needed.
#[rustfmt::skip]
const FIGURES: [(&str, &str, f64); 3] = [
    ("simulated 1% loss: goodput over loss-free", "loss", 0.9),
    ("simulated 64-to-1 incast: goodput over link rate", "incast", 0.85),
    ("simulated 64-to-1 incast: Jain's fairness", "fairness", 0.9),
];

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let program = bench.program("simulated_link");
    for (name, figure, needed) in FIGURES.into_iter().filter(|it| bench.wants(it.0)) {
        let measure = |seed: u64| {
            let printed = cmd!(bench.sh, "{program} {figure}").arg(seed.to_string()).read()?;
            printed.parse().context("it printed no number")
        };
        let values: Vec<f64> = (1..=SEEDS).map(measure).collect::<Result<_>>()?;
        let least = values.iter().copied().fold(f64::INFINITY, f64::min);
        let [_, median, _] = quartiles(values.into_iter());
        let detail =
            format!("of {SEEDS} seeds, the median is {median:.3} and the least {least:.3}");
        report.add(name, median, Goal::AtLeast(needed), detail);
    }
    Ok(())
}
