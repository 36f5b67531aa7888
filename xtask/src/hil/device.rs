//! `cargo xtask hil --device`: the conformance suite on a NIC of this host.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;
use crate::workspace::Built;

/// Runs the cases that match `filter` on `device`, whose cable ends at the interface `peer`.
pub fn run(sh: &Shell, device: &str, peer: Option<&str>, filter: Option<&str>) -> Result<()> {
    ensure!(
        !device.contains([',', ';', '=']),
        "--device takes one PCI address, with no keys: each case sets its own"
    );
    if let Some(peer) = peer {
        check_peer(sh, peer)?;
        tools::need_root(&format!("cargo xtask hil --device {device} --peer {peer}"))?;
    }
    let built = Built::new(sh, &["conformance"])?;
    let (program, port) = (built.path("barewire")?, format!("pci:{}", device.trim()));
    // The program says once what blocks a NIC, where each case would fail on it.
    let trial = cmd!(sh, "{program} sink --port {port} --seconds 1ms").ignore_status().output()?;
    let said = String::from_utf8_lossy(&trial.stderr);
    ensure!(trial.status.success(), "{}", said.trim().trim_start_matches("error: "));

    let suite = || {
        let suite = built.suite(sh, "conformance")?.args(filter);
        anyhow::Ok(suite.env("BAREWIRE_RIG", format!("{port}={}", peer.unwrap_or_default())))
    };
    ensure!(suite()?.arg("--list").read()?.contains(": test"), "no test ran; check the filter");
    Ok(suite()?.run()?)
}

fn check_peer(sh: &Shell, peer: &str) -> Result<()> {
    tools::need(sh, &[tools::IP])?;
    let show = || cmd!(sh, "ip link show dev {peer}").ignore_status().ignore_stderr();
    ensure!(!show().read()?.is_empty(), "there is no interface {peer}; `ip link` lists them");
    ensure!(!show().arg("up").read()?.is_empty(), "{peer} is down; run `ip link set {peer} up`");
    Ok(())
}
