//! Comparing speeds on a noisy machine.
//!
//! On a shared host any one figure can swing severalfold within seconds. So the contestants take
//! short turns, round after round, and only ratios within a round are trusted.

use std::time::Duration;

use anyhow::{Context, Result};

/// How long a contestant runs before it is measured, to get its caches back.
pub const WARM_UP: Duration = Duration::from_millis(20);
/// How long it is measured for.
pub const TURN: Duration = Duration::from_millis(100);

/// Something that uses no CPU between its turns.
pub trait Contestant {
    /// Runs for about one [`TURN`], and returns a rate: more is better.
    fn turn(&mut self) -> Result<f64>;
}

/// A contestant's rate in each round.
pub struct Series {
    pub name: String,
    pub rates: Vec<f64>,
}

/// The lower quartile, median and upper quartile.
pub fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[(values.len() - 1) * quarter / 4])
}

impl Series {
    pub fn median(&self) -> f64 {
        quartiles(self.rates.iter().copied())[1]
    }

    /// The quartiles of this rate over `other`'s, round by round.
    pub fn over(&self, other: &Self) -> [f64; 3] {
        quartiles(self.rates.iter().zip(&other.rates).map(|(ours, theirs)| ours / theirs))
    }

    /// The one of `peers` against which this does worst.
    pub fn hardest<'a>(&self, peers: &'a [Self]) -> Result<&'a Self> {
        peers
            .iter()
            .min_by(|a, b| self.over(a)[1].total_cmp(&self.over(b)[1]))
            .context("there is no peer")
    }
}

/// Gives each named contestant `rounds` turns. A different one leads each round.
pub fn race<C: Contestant>(mut contestants: Vec<(String, C)>, rounds: u16) -> Result<Vec<Series>> {
    let mut results: Vec<_> = contestants
        .iter()
        .map(|(name, _)| Series { name: name.clone(), rates: Vec::new() })
        .collect();
    let count = contestants.len();
    for round in 0..usize::from(rounds) {
        for index in (0..count).map(|place| (place + round) % count) {
            let (name, contestant) = &mut contestants[index];
            results[index].rates.push(contestant.turn().with_context(|| name.clone())?);
        }
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_that_hits_a_whole_round_cancels_and_the_best_peer_is_the_one_compared() {
        let series = |speed: f64| Series {
            name: speed.to_string(),
            rates: [1.0, 4.0, 0.5, 2.0, 8.0].map(|noise| noise * speed).into(),
        };
        let (ours, peers) = (series(3.0), [series(1.0), series(2.0), series(1.5)]);
        let hardest = ours.hardest(&peers).unwrap();
        assert_eq!((hardest.name.as_str(), ours.over(hardest)), ("2", [1.5; 3]));
    }
}
