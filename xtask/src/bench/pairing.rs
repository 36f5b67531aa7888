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
#[derive(Clone)]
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

/// Named contestants, and their rates so far.
pub struct Race<C> {
    contestants: Vec<C>,
    pub results: Vec<Series>,
}

impl<C: Contestant> Race<C> {
    pub fn new(named: Vec<(String, C)>) -> Self {
        let split = |(name, contestant)| (Series { name, rates: Vec::new() }, contestant);
        let (results, contestants) = named.into_iter().map(split).unzip();
        Self { contestants, results }
    }

    /// Gives each a turn. A different one leads each round that counts.
    pub fn round(&mut self) -> Result<Vec<f64>> {
        let (count, leader) = (self.contestants.len(), self.results[0].rates.len());
        let mut rates = vec![0.0; count];
        for index in (0..count).map(|place| (place + leader) % count) {
            let name = || self.results[index].name.clone();
            rates[index] = self.contestants[index].turn().with_context(name)?;
        }
        Ok(rates)
    }

    pub fn count(&mut self, round: Vec<f64>) {
        self.results.iter_mut().zip(round).for_each(|(series, rate)| series.rates.push(rate));
    }
}

/// Gives each named contestant `rounds` turns.
pub fn race<C: Contestant>(contestants: Vec<(String, C)>, rounds: u16) -> Result<Vec<Series>> {
    let mut race = Race::new(contestants);
    for _ in 0..rounds {
        let round = race.round()?;
        race.count(round);
    }
    Ok(race.results)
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
