//! The instructions that a message through shared memory costs in C: on the provider, on libfabric's
//! own shm and on UCX. `messages.c` is the program.

use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use xshell::cmd;

use super::Bench;
use super::budget::{BURST, busiest, callgrind};
use super::report::{Goal, Report};
use crate::provider::{LIBRARY, Stage};
use crate::tools::{self, libfabric, ucx};

const SOURCE: &str = "xtask/src/bench/messages.c";
const ROUNDS: u32 = 256;

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let cases = ["inject", "send"].into_iter().flat_map(|call| [(call, 1), (call, BURST)]);
    let name = |(call, at_once)| format!("provider: instructions a message, {at_once} by {call}");
    let cases: Vec<_> = cases.filter(|&it| bench.wants(&name(it))).collect();
    if cases.is_empty() {
        return Ok(());
    }
    let (sh, stage) = (bench.sh, Stage::of(&bench.program(LIBRARY))?);
    let [on_libfabric, on_ucx] = ["messages", "messages-ucx"].map(|it| bench.program(it));
    let (headers, library, ucx) = (libfabric::headers(sh)?, libfabric::library(sh)?, ucx(sh)?);
    tools::need(sh, &[tools::CC])?;
    cmd!(sh, "cc -O2 -o {on_libfabric} {SOURCE} -I{headers} -L{library} -l:libfabric.so.1 -Wl,-rpath,{library}").quiet().run()?;
    cmd!(
        sh,
        "cc -O2 -DUCX -o {on_ucx} {SOURCE} -I{ucx}/include -L{ucx}/lib -lucp -Wl,-rpath,{ucx}/lib"
    )
    .quiet()
    .run()?;

    let path = stage.path().to_string_lossy();
    let ours =
        [("FI_PROVIDER", "barewire"), ("FI_BAREWIRE_PORT", "shm"), ("FI_PROVIDER_PATH", &path)];
    for case in cases {
        let ours = count(&on_libfabric, &ours, case)?;
        let shm = count(&on_libfabric, &[("FI_PROVIDER", "shm")], case)?;
        let ucx = count(&on_ucx, &[("UCX_TLS", "posix")], case)?;
        let detail = format!("UCX {ucx:.0}; libfabric's shm {shm:.0}");
        report.add(&name(case), ours, Goal::AtMost(ucx.round()), detail);
    }
    Ok(())
}

fn count(program: &Path, settings: &[(&str, &str)], (call, at_once): (&str, u32)) -> Result<f64> {
    let profiles = TempDir::new()?;
    let mut command = callgrind(&profiles);
    command.arg("--toggle-collect=exchange").arg(program).envs(settings.iter().copied());
    let output = command.args([call, &at_once.to_string(), &ROUNDS.to_string()]).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(busiest(&profiles)? / f64::from(ROUNDS * BURST))
}
