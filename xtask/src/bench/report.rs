//! The figures, as a table and as JSON.

use std::fmt;

use anyhow::Result;
use serde_json::{Value, json};

use super::pairing::Series;
use super::plot::Plot;

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    Between(f64, f64),
    /// It is only reported.
    None,
}

struct Figure {
    name: String,
    value: f64,
    goal: Goal,
    detail: String,
    /// For a ratio: its quartiles, and each contestant's rate in each round.
    race: Value,
}

impl Figure {
    fn is_met(&self) -> bool {
        match self.goal {
            Goal::AtLeast(least) => self.value >= least,
            Goal::AtMost(most) => self.value <= most,
            Goal::Between(least, most) => (least..=most).contains(&self.value),
            Goal::None => true,
        }
    }

    fn to_json(&self) -> Value {
        let Self { name, value, detail, race, .. } = self;
        let needed = match self.goal {
            Goal::AtLeast(least) => json!({ "at_least": least, "is_met": self.is_met() }),
            Goal::AtMost(most) => json!({ "at_most": most, "is_met": self.is_met() }),
            Goal::Between(least, most) => {
                json!({ "at_least": least, "at_most": most, "is_met": self.is_met() })
            }
            Goal::None => Value::Null,
        };
        json!({ "name": name, "value": value, "needed": needed, "detail": detail, "race": race })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let goal = match self.goal {
            Goal::AtLeast(least) => format!("≥ {least}"),
            Goal::AtMost(most) => format!("≤ {most}"),
            Goal::Between(least, most) => format!("{least} to {most}"),
            Goal::None => String::new(),
        };
        let verdict = if self.is_met() { "" } else { ", NOT MET" };
        write!(f, "| {} | {:.2} | {goal}{verdict} | {} |", self.name, self.value, self.detail)
    }
}

#[derive(Default)]
pub struct Report {
    figures: Vec<Figure>,
    pub plots: Vec<Plot>,
}

impl Report {
    pub fn is_empty(&self) -> bool {
        self.figures.is_empty()
    }

    /// Whether every figure is what it should be.
    pub fn is_met(&self) -> bool {
        self.figures.iter().all(Figure::is_met)
    }

    /// Adds a figure, and prints it at once.
    pub fn add(&mut self, name: &str, value: f64, goal: Goal, detail: impl fmt::Display) {
        let (name, detail) = (name.into(), detail.to_string());
        self.push(Figure { name, value, goal, detail, race: Value::Null });
    }

    fn push(&mut self, figure: Figure) {
        println!("{figure}");
        self.figures.push(figure);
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
        let quartiles @ [low, value, high] = ours.over(peer);
        let detail = format!("quartiles {low:.2} to {high:.2}; {}; {}", show(ours), show(peer));
        let contestants: Vec<_> =
            results.iter().map(|it| json!({ "name": it.name, "rates": it.rates })).collect();
        let race = json!({
            "over": peer.name, "quartiles": quartiles, "unit": unit, "contestants": contestants,
        });
        self.push(Figure { name: name.into(), value, goal, detail, race });
        Ok(())
    }

    pub fn to_json(&self, rounds: u16) -> Value {
        let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |name: &str| {
            let mut fields = processors.lines().filter_map(|line| line.split_once(':'));
            fields.find(|it| it.0.trim() == name).map(|it| it.1.trim())
        };
        json!({
            "processor": { "name": field("model name"), "family": field("cpu family") },
            "rounds": rounds,
            "figures": self.figures.iter().map(Figure::to_json).collect::<Vec<_>>(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| Figure | Value | Needed | Detail |\n|---|---|---|---|")?;
        self.figures.iter().try_for_each(|figure| write!(f, "\n{figure}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_figure_past_its_goal_fails_the_report_and_says_so_in_the_json() {
        let mut report = Report::default();
        report.add("within", 125.0, Goal::AtMost(125.0), "");
        assert!(report.is_met());
        report.add("\"past\"", 0.9, Goal::AtLeast(1.0), "");
        let figure = &report.to_json(1)["figures"][1];
        assert_eq!(
            (&figure["name"], &figure["needed"]["is_met"]),
            (&json!("\"past\""), &json!(false))
        );
        assert!(!report.is_met());
    }
}
