//! `cargo xtask fuzz`: the targets of `tests/fuzz`, under libFuzzer.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::tools::{self, Tool};
use crate::workspace::side_target;

const CXX: Tool = Tool { program: "c++", package: "g++" };
/// What libFuzzer steers by: the edges that are taken, and the numbers that are compared.
const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

#[derive(clap::Args)]
pub struct Options {
    /// The targets to run [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 60, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run one input that failed
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
    /// Options for libFuzzer
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

/// It is built as for the tests, with their assertions and checks of overflow.
fn build(sh: &Shell) -> Result<PathBuf> {
    tools::need(sh, &[CXX])?;
    // With a target named, the flags leave build scripts alone.
    let (host, directory) = (cmd!(sh, "rustc --print host-tuple").read()?, side_target(sh, "fuzz"));
    let features = "--features=libfuzzer,libfuzzer-sys/link_libfuzzer";
    cmd!(
        sh,
        "cargo build --package barewire-fuzz {features} --target {host} --target-dir {directory}"
    )
    .env("RUSTFLAGS", COVERAGE.join(" "))
    .run()?;
    Ok(directory.join(host).join("debug/fuzz"))
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (program, extra) = (build(sh)?, &options.options);
    let listed = cmd!(sh, "{program}").ignore_stderr().read()?;
    let all: Vec<_> = listed.lines().map(String::from).collect();
    let targets = if options.targets.is_empty() { &all } else { &options.targets };
    for target in targets {
        ensure!(all.contains(target), "there is no target {target:?}, only {}", all.join(", "));
    }
    let mut failed = Vec::new();
    for target in targets {
        let fuzzer = cmd!(sh, "{program} {extra...}").env("BAREWIRE_FUZZ", target);
        if let Some(input) = &options.replay {
            fuzzer.arg(std::path::absolute(input)?).run()?;
            continue;
        }
        let corpus = sh.create_dir(side_target(sh, "fuzz/corpus").join(target))?;
        let findings = sh.create_dir(side_target(sh, "fuzz/findings"))?.join(format!("{target}-"));
        let output = fuzzer
            .env("BAREWIRE_CORPUS", &corpus)
            .arg(format!("-max_total_time={}", options.seconds))
            .arg(format!("-artifact_prefix={}", findings.display()))
            // Otherwise the allocator hands each input's memory back to the kernel.
            .env("MALLOC_TRIM_THRESHOLD_", "1000000000")
            .env("MALLOC_MMAP_THRESHOLD_", "10000000")
            .args(["-print_funcs=0", "-entropic=0"])
            .arg(&corpus)
            .ignore_status()
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            // As in `#4096 DONE cov: 512 ft: ...`.
            let last =
                log.lines().rfind(|it| it.contains("DONE")).context("libFuzzer gave no counts")?;
            let words: Vec<_> = last.trim_start_matches('#').split_whitespace().collect();
            println!("{target:<10}{:>10} inputs{:>7} edges", words[0], words[3]);
        } else {
            let is_chatter =
                |line: &&str| ["#", "INFO", "WARN"].iter().any(|it| line.starts_with(it));
            let report = log.lines().filter(|it| !is_chatter(it));
            println!("{target:<10}FAILED\n{}", report.collect::<Vec<_>>().join("\n"));
            failed.push(target.as_str());
        }
    }
    let failed = failed.join(", ");
    ensure!(
        failed.is_empty(),
        "{failed} failed; `cargo xtask fuzz TARGET --replay FILE` runs an input"
    );
    Ok(())
}
