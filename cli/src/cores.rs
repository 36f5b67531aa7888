//! `--cores`: which CPU each polling thread runs on.

use std::str::FromStr;

use rustix::thread::{CpuSet, sched_setaffinity};

use crate::failure::{Failure, Result};

/// A list as taskset takes it, such as `2,4-7`. It is never empty.
#[derive(Clone)]
pub struct Cores(Vec<usize>);

impl Cores {
    /// Keeps this thread, and those that it starts, to the cores. Each must be ours to use.
    pub fn claim(&self) -> Result {
        self.0.iter().try_for_each(|&core| move_to(&[core]))?;
        move_to(&self.0)
    }

    /// Pins the calling thread, which polls queue `index`. A short list is used round and round.
    pub fn pin(&self, index: usize) -> Result {
        move_to(&[self.0[index % self.0.len()]])
    }
}

fn move_to(cores: &[usize]) -> Result {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).map_err(|_| {
        Failure::usage(format_args!(
            "--cores: core {} is absent, offline or outside this process's cpuset; see `lscpu -e`",
            cores[0]
        ))
    })
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let core = |text: &str| text.trim().parse().ok().filter(|&core| core < CpuSet::MAX_CPU);
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(core(first)?..=core(last)?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        ranges
            .map(|ranges| Self(ranges.into_iter().flatten().collect()))
            .ok_or_else(|| format!("expected cores below {}, such as 3 or 2,4-7", CpuSet::MAX_CPU))
    }
}
