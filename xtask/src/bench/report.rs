//! The figures, as a table.

use std::fmt;

use anyhow::Result;

use super::pairing::Series;

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    /// It is only reported.
    None,
}

#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a figure, and prints it at once.
    pub fn add(&mut self, name: &str, value: f64, goal: Goal, detail: impl fmt::Display) {
        let verdict = |met| if met { "" } else { ", NOT MET" };
        let goal = match goal {
            Goal::AtLeast(least) => format!("≥ {least}{}", verdict(value >= least)),
            Goal::AtMost(most) => format!("≤ {most}{}", verdict(value <= most)),
            Goal::None => String::new(),
        };
        let row = format!("| {name} | {value:.2} | {goal} | {detail} |");
        println!("{row}");
        self.0.push(row);
    }

    /// Adds the ratio of the first of `results` to the best of the rest. Rates are shown in millions
    /// of `unit`.
    pub fn add_ratio(
        &mut self,
        name: &str,
        results: &[Series],
        goal: Goal,
        unit: &str,
    ) -> Result<()> {
        let show =
            |series: &Series| format!("{} {:.3} M{unit}", series.name, series.median() / 1e6);
        results.iter().for_each(|series| println!("    {}", show(series)));
        let (ours, peer) = (&results[0], results[0].hardest(&results[1..])?);
        let [low, median, high] = ours.over(peer);
        self.add(
            name,
            median,
            goal,
            format!("quartiles {low:.2} to {high:.2}; {}; {}", show(ours), show(peer)),
        );
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| Figure | Value | Needed | Detail |\n|---|---|---|---|\n{}", self.0.join("\n"))
    }
}
