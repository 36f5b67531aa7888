//! barewire beside DPDK.

use anyhow::{Result, bail};
use xshell::Shell;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_sh: &Shell, _options: &Options) -> Result<()> {
    bail!("this checkout has no benchmarks")
}
