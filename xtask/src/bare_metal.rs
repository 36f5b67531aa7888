//! The example kernel, built and booted.

use anyhow::{Result, bail};
use xshell::Shell;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_sh: &Shell, _options: &Options) -> Result<()> {
    bail!("this checkout has no example kernel")
}
