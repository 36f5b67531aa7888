//! What peers, receives and stored messages cost when there are many.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::cmd;

use super::Bench;
use super::load::Load;
use super::pairing::race;
use super::report::{Goal, Report};

const PEERS: &str = "16384";

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    if bench.wants("memory") {
        let program = bench.program("fabric_scale");
        let sizes: Value =
            serde_json::from_str(&cmd!(bench.sh, "{program} udp memory {PEERS}").read()?)?;
        for (key, name, unit, most, how) in [
            ("peer", "memory of an idle peer, in bytes", 1, 256.0, "resident, at 16,384"),
            ("default", "memory of a default worker, in MiB", 1 << 20, 16.0, "reserved"),
            ("small", "memory of a small worker, in KiB", 1 << 10, 128.0, "reserved"),
        ] {
            let bytes = sizes[key].as_f64().context("no size")?;
            report.add(name, bytes / f64::from(unit), Goal::AtMost(most), how);
        }
    }
    for (name, port, case, count) in [
        ("cost of an idle poll with 16,384 peers, over one", "udp", "idle", PEERS),
        ("cost of a match among 10,000 posted tags, over one", "shm", "posted", "10000"),
        ("cost of a match among 10,000 stored tags, over one", "shm", "stored", "10000"),
    ] {
        if bench.wants(name) {
            let loads = ["1", count].into_iter().map(|count| {
                let load = Load::start(bench, "fabric_scale", &[port, case, count])?;
                Ok((format!("with {count}"), load))
            });
            let rates = race(loads.collect::<Result<_>>()?, bench.options.rounds)?;
            report.add_ratio(name, &rates, Goal::AtMost(2.0), "/s")?;
        }
    }
    Ok(())
}
