//! The `aarch64` step: part of the mock suites, built for that processor and run in qemu-user.

use anyhow::Result;
use xshell::Shell;

use crate::tools::{self, Tool};
use crate::workspace::side_target;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: Tool = Tool {
    program: "aarch64-linux-gnu-gcc",
    package: "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
};
const QEMU: Tool = Tool { program: "qemu-aarch64", package: "qemu-user" };

/// The crates that have code for each processor, and the one that has the suites.
const PACKAGES: [&str; 6] = ["hal-core", "buffers", "wire", "dma", "queues", "tests"];
/// What to run, and the cases to leave out. Optimising the build would take longer than all of these, and
/// without that a case of millions of steps takes minutes.
const RUNS: [(&str, &str, &[&str]); 4] = [
    ("--lib", "", &["no_buffer_has_two_owners", "lane_is_a_queue"]),
    ("--test=conformance", "", &["-unordered::", "-polling::", "bursts_of", "every_size"]),
    ("--test=reliable", "shm::", &["huge::", "crowds::", "waiting::", "thousand"]),
    ("--test=reliable", "simulated::messages::", &[]),
];

pub fn run(sh: &Shell) -> Result<()> {
    tools::need(sh, &[LINKER, QEMU])?;
    let setting = |name| format!("CARGO_TARGET_{}_{name}", TARGET.to_uppercase().replace('-', "_"));
    let runner = format!("{} -cpu neoverse-n1 -L /usr/aarch64-linux-gnu", QEMU.program);
    for (suite, filter, skips) in RUNS {
        tools::cargo_on_std(sh, "test", TARGET)?
            .env("CARGO_TARGET_DIR", side_target(sh, "aarch64"))
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
            .env("CARGO_INCREMENTAL", "0")
            .env(setting("LINKER"), LINKER.program)
            .env(setting("RUNNER"), &runner)
            .args(PACKAGES.map(|it| format!("--package=barewire-{it}")))
            .args([suite, "--", filter])
            .args(skips.iter().map(|it| format!("--skip={it}")))
            .run()?;
    }
    Ok(())
}
