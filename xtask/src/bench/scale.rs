//! What peers, receives and stored messages cost when there are many.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::cmd;

use super::Bench;
use super::load::Load;
use super::pairing::race;
use super::report::{Goal, Report};

const PEERS: &str = "16384";
/// Jobs, and their usual sizes: the default limits, where there are any.
const JOBS: [([&str; 2], u32); 13] = [
    (["udp", "peers"], 4096),
    (["udp", "awaited-peers"], 4096),
    (["shm", "awaited-peers"], 128),
    (["udp", "endpoints"], 64),
    (["udp", "regions"], 1024),
    (["udp", "operations"], 10_240),
    (["shm", "operations"], 10_240),
    (["udp", "masked-messages"], 1000),
    (["shm", "masked-messages"], 1000),
    (["udp", "held-messages"], 1000),
    (["shm", "held-messages"], 1000),
    (["udp", "bytes"], 16 << 20),
    (["shm", "bytes"], 16 << 20),
];

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    if bench.wants("memory") {
        let program = bench.program("fabric_scale");
        let sizes: Value =
            serde_json::from_str(&cmd!(bench.sh, "{program} udp memory {PEERS}").read()?)?;
        for (key, name, unit, most, how) in [
            ("peer", "memory of an idle peer, in bytes", 1, 256.0, "resident, at 16,384"),
            ("default", "memory of a default worker, in MiB", 1 << 20, 20.0, "reserved"),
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
    JOBS.into_iter().try_for_each(|job| growth(bench, report, job))
}

/// The least of three runs of a job: its bytes, and the nanoseconds of each step.
fn costs(
    bench: &Bench<'_>,
    [port, case]: [&str; 2],
    count: u32,
) -> Result<(f64, Vec<(String, f64)>)> {
    let (program, count) = (bench.program("fabric_scale"), count.to_string());
    let (mut bytes, mut steps) = (f64::INFINITY, Vec::<(String, f64)>::new());
    for _ in 0..3 {
        let mut run: Value = cmd!(bench.sh, "{program} {port} {case} {count}").read()?.parse()?;
        let mut times: Vec<(String, f64)> = serde_json::from_value(run["nanoseconds"].take())?;
        times.iter_mut().zip(&steps).for_each(|(new, old)| new.1 = new.1.min(old.1));
        (bytes, steps) = (bytes.min(run["bytes"].as_f64().context("no size")?), times);
    }
    Ok((bytes, steps))
}

/// Work that grew as the square would give 100.
fn growth(bench: &Bench<'_>, report: &mut Report, (job, usual): ([&str; 2], u32)) -> Result<()> {
    let name = format!("ten times {usual} {} on {}", job[1], job[0]);
    if !bench.wants(&name) {
        return Ok(());
    }
    let (small, large) = (costs(bench, job, usual)?, costs(bench, job, 10 * usual)?);
    let total = |steps: &[(String, f64)]| steps.iter().map(|it| it.1).sum::<f64>();
    let steps = small.1.iter().zip(&large.1).map(|(a, b)| format!("{} {:.1}", a.0, b.1 / a.1));
    let (before, after) = (total(&small.1), total(&large.1));
    let detail = format!("{:.0} ms; {}", after / 1e6, steps.collect::<Vec<_>>().join("; "));
    // The larger job has outgrown a cache that the usual one fits.
    report.add(&format!("{name}: processor time"), after / before, Goal::AtMost(15.0), detail);
    let detail = format!("{:.1} MiB resident", large.0 / f64::from(1 << 20));
    report.add(&format!("{name}: memory"), large.0 / small.0, Goal::AtMost(10.5), detail);
    Ok(())
}
