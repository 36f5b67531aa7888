//! `cargo xtask soak`: real processes, through loss and kills. `tests/src/bin/soak` is the program.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;
use crate::workspace::side_target;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    minutes: u32,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    soak(sh, "cargo xtask soak", 60 * options.minutes)
}

/// The `soak` step.
pub fn briefly(sh: &Shell) -> Result<()> {
    soak(sh, "cargo xtask test soak", 8)
}

fn soak(sh: &Shell, chore: &str, seconds: u32) -> Result<()> {
    tools::need_root(chore)?;
    tools::need(sh, &[tools::IP, tools::ETHTOOL, tools::NFT])?;
    // With a test selected, this shares the build of `cargo test --workspace`.
    cmd!(sh, "cargo build --workspace --bin soak --test sim").run()?;
    // Each new life starts from the program's file, which a build in the meantime would replace.
    let scratch = tempfile::tempdir()?;
    sh.copy_file(side_target(sh, "debug/soak"), scratch.path())?;
    let (program, seconds) = (scratch.path().join("soak"), seconds.to_string());
    Ok(cmd!(sh, "{program} {seconds}").run()?)
}
