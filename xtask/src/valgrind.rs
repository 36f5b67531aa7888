//! `cargo xtask valgrind`: the suites and the provider's C tests, as they are built for the tests, under
//! valgrind's memcheck.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::provider::lan::Lan;
use crate::provider::suite::LINKS;
use crate::provider::{Stage, transcript};
use crate::tools::{self, Tool, libfabric};

const VALGRIND: Tool = Tool { program: "valgrind", package: "valgrind" };
/// Leaks are not looked for. Tests leak a buffer to make it last, and the provider's cases exit with their
/// objects open.
const MEMCHECK: [&str; 4] = ["valgrind", "--quiet", "--error-exitcode=9", "--fair-sched=yes"];

/// Tests with these in their names would take many minutes each, or measure valgrind's own memory.
const LEFT_OUT: [&str; 10] = [
    "bursts_of",
    "4_gib",
    "thousand",
    "65_535",
    "losing_any_packet",
    "scribbles",
    "every_mix_of_faults",
    "congestion::",
    "cost_memory",
    "address_space",
];

#[derive(clap::Args)]
pub struct Options {
    /// The suites to run: `lib` for the crates' own tests, `provider`, or any of `tests/tests`
    #[arg(value_name = "SUITE", default_values = ["lib", "conformance", "datagram", "faults", "link", "reliable", "seeds", "smoltcp", "provider"])]
    suites: Vec<String>,
    /// Options for the suites, such as a filter
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

pub fn run(sh: &Shell, Options { suites, options }: &Options) -> Result<()> {
    tools::need(sh, &[VALGRIND])?;
    let runner = format!("--config=target.'cfg(all())'.runner={MEMCHECK:?}");
    let skips = LEFT_OUT.map(|it| format!("--skip={it}"));
    let passes = |suite: &str| {
        let (which, skips) =
            (if suite == "lib" { "--lib".into() } else { format!("--test={suite}") }, &skips);
        let outcome = match suite {
            "provider" => provider(sh, skips),
            _ => cmd!(
                sh,
                "cargo test --workspace --no-fail-fast {runner} {which} -- {skips...} {options...}"
            )
            .run()
            .map_err(Into::into),
        };
        outcome.inspect_err(|why| eprintln!("{why:#}")).is_ok()
    };
    let failed: Vec<_> = suites.iter().map(String::as_str).filter(|it| !passes(it)).collect();
    ensure!(failed.is_empty(), "under valgrind, these failed: {}", failed.join(", "));
    Ok(())
}

fn provider(sh: &Shell, skips: &[String]) -> Result<()> {
    tools::need_root("cargo xtask valgrind provider")?;
    tools::need(sh, &[tools::CC, tools::IP, tools::FI_INFO])?;
    let (headers, stage, lan) = (libfabric::headers(sh)?, Stage::debug(sh)?, Lan::new(sh, 1)?);
    let (program, sources) = (stage.path().join("api"), sh.read_dir("provider/tests/api")?);
    let sources = sources.iter().filter(|it| it.extension().is_some_and(|it| it == "c"));
    cmd!(sh, "cc -g -pthread -o {program} {sources...} -I{headers} -l:libfabric.so.1").run()?;
    let _inside = lan.enter()?;
    for link in LINKS {
        let mut command = stage.command(VALGRIND.program, 3600);
        command.args(&MEMCHECK[1..]).arg("--keep-debuginfo=yes").arg(&program).args(skips);
        print!(
            "{}",
            transcript(command.env("FI_PROVIDER", "barewire").env("FI_BAREWIRE_SHM", link))?
        );
    }
    Ok(())
}
