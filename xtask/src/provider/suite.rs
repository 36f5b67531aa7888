//! The `provider` and `mpi` steps. Everything runs in network namespaces that are made for it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::lan::Lan;
use super::mpi::Stack;
use super::running::serve;
use super::{LIBRARY, Stage, transcript};
use crate::tools::{self, libfabric};
use crate::workspace::Built;

/// The seconds after which a program is taken to hang.
const PATIENCE: u32 = 240;
/// The values of `FI_BAREWIRE_SHM`.
pub const LINKS: [&str; 2] = ["on", "off"];

/// Runs one case, and says how it went.
fn case(name: &str, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    run().with_context(|| name.to_owned())?;
    println!("test {name} ... ok ({:.1} s)", start.elapsed().as_secs_f32());
    Ok(())
}

fn expect(command: &mut Command, words: &[&str]) -> Result<()> {
    let text = transcript(command)?;
    words.iter().try_for_each(|it| {
        ensure!(text.contains(it), "{command:?} did not say {it:?}:\n{text}");
        Ok(())
    })
}

/// The interface itself, in libfabric 1.17 and 2.6.
pub fn interface(sh: &Shell) -> Result<()> {
    tools::need_root("cargo xtask test provider")?;
    tools::need(sh, &[tools::CC, tools::IP, tools::ETHTOOL, tools::FI_INFO])?;
    let (headers, recent) = (libfabric::headers(sh)?, libfabric::library(sh)?);
    Built::new(sh, &["abi"])?.suite(sh, "abi")?.env("CPATH", &headers).run()?;

    let (stage, lan) = (Stage::debug(sh)?, Lan::new(sh, 1)?);
    let (program, sources) = (stage.path().join("api"), sh.read_dir("provider/tests/api")?);
    let sources = sources.iter().filter(|it| it.extension().is_some_and(|it| it == "c"));
    cmd!(sh, "cc -Wall -pthread -o {program} {sources...} -I{headers} -l:libfabric.so.1")
        .quiet()
        .run()?;
    let (later, docked) = (stage.path().join("later"), Lan::with_docker(sh, 2)?);
    cmd!(sh, "cc -Wall -rdynamic -o {later} provider/tests/later.c -I{headers} -ldl")
        .quiet()
        .run()?;
    let _inside = lan.enter()?;
    case("a stand-in for a later libfabric 2.x", || {
        expect(stage.command(&later, PATIENCE).arg(stage.path().join(LIBRARY)), &["it is loaded"])
    })?;
    for (release, libraries) in [("Debian's libfabric", Path::new("")), ("libfabric 2.6", &recent)]
    {
        let command = |program: &Path, arguments: &str| {
            let mut command = stage.command(program, PATIENCE);
            command.args(arguments.split_whitespace()).env("FI_PROVIDER", "barewire");
            command.env("LD_LIBRARY_PATH", libraries);
            command
        };
        let info = |arguments| command("fi_info".as_ref(), arguments);
        case(&format!("fi_info, in {release}"), || {
            expect(&mut info("-p barewire"), &["FI_EP_RDM", "FI_EP_MSG", "FI_EP_DGRAM"])?;
            expect(&mut info("-e"), &["FI_BAREWIRE_PORT", "FI_BAREWIRE_SHM"])?;
            let refusal = transcript(info("-t FI_EP_DGRAM -c FI_RMA").env("FI_LOG_LEVEL", "info"));
            let refusal = refusal.err().context("datagrams have RMA")?.to_string();
            ensure!(
                refusal.contains("no FI_EP_DGRAM: it lacks the capabilities FI_RMA"),
                "{refusal}"
            );
            Ok(())
        })?;
        case(&format!("every interface is listed, the best first, in {release}"), || {
            let _inside = docked.enter()?;
            let every = ["wire", "docker0", "lo"];
            let cases = [
                ("", "", &every[..]),
                ("udp,services=50000-50999", "", &every),
                ("", "-d docker0", &["docker0"]),
                ("", "-f barewire:lo", &["lo"]),
                ("udp", "", &["lo"]),
            ];
            for (port, hint, wanted) in cases {
                let mut listing = info("-p barewire -t FI_EP_RDM");
                let text = transcript(
                    listing.args(hint.split_whitespace()).env("FI_BAREWIRE_PORT", port),
                )?;
                let domains = text.lines().filter_map(|line| line.trim().strip_prefix("domain: "));
                ensure!(domains.eq(wanted.iter().copied()), "with {port:?} and {hint:?}:\n{text}");
            }
            Ok(())
        })?;
        for (kind, port) in [("rdm", 47_001), ("msg", 47_002), ("dgram", 47_003)] {
            case(&format!("fi_pingpong -e {kind}, in {release}"), || {
                let side = |rest| {
                    command(
                        "fi_pingpong".as_ref(),
                        &format!("-p barewire -e {kind} -c -I 5 -S 1000 {rest}"),
                    )
                };
                let server = serve(&mut side(format!("-B {port}")))?;
                let mut client = side(format!("-P {port} 127.0.0.1"));
                let log = if kind == "dgram" { "" } else { "connected to" };
                expect(client.env("FI_LOG_LEVEL", "info"), &["=5", log])?;
                let (status, text) = server.finish()?;
                ensure!(status == Some(0), "the server failed: {text}");
                Ok(())
            })?;
        }
        for link in LINKS {
            case(&format!("our own cases, in {release}, with FI_BAREWIRE_SHM={link}"), || {
                expect(command(&program, "").env("FI_BAREWIRE_SHM", link), &["every case passed"])
            })?;
        }
    }
    Ok(())
}

/// Unmodified MPI libraries, and programs for them.
pub fn mpi(sh: &Shell) -> Result<()> {
    tools::need_root("cargo xtask test mpi")?;
    tools::need(sh, &[tools::CC, tools::IP, tools::ETHTOOL, tools::NFT])?;
    let (stage, one, four) = (Stage::debug(sh)?, Lan::new(sh, 1)?, Lan::new(sh, 4)?);
    four.lose(sh, "udp")?;
    let docked = Lan::with_docker(sh, 2)?;
    let check = stage.path().join("check");
    for stack in [Stack::Mtl, Stack::Btl, Stack::Mpich] {
        let (ours, other) = (stack("barewire"), stack("nonesuch"));
        ours.compile(sh, "provider/tests/mpi.c", &check)?;
        let run_under = |wrapper: &[&str], stack: Stack, lan: &Lan, ranks| {
            let _inside = lan.enter()?;
            let passed = format!("every check passed on {ranks} ranks");
            // When ob1 fetches a long message it overruns a short receive, on Open MPI's own sm too.
            let left_out = matches!(stack, Stack::Btl(_)).then_some("-long_truncation");
            expect(
                stack
                    .launcher(sh, &stage, lan, ranks, PATIENCE)?
                    .args(wrapper)
                    .arg(&check)
                    .args(left_out),
                &[&passed],
            )
        };
        let run = |stack, lan, ranks| run_under(&[], stack, lan, ranks);
        case(&format!("{ours:?} on one host"), || run(ours, &one, 2))?;
        case(&format!("{ours:?} in 1 GiB of address space"), || {
            run_under(&["prlimit", "--as=1073741824"], ours, &one, 2)
        })?;
        if let Stack::Mpich(_) = ours {
            case("MPICH with a low eager threshold", || {
                run_under(&["env", "MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD=16384"], ours, &one, 2)
            })?;
        }
        case(&format!("{ours:?} on four hosts, with 1% loss"), || {
            let before = four.lost(sh)?;
            run(ours, &four, 4)?;
            ensure!(four.lost(sh)? > before, "no packet was lost");
            Ok(())
        })?;
        // With two ranks on a host, Open MPI would give the second another interface if it could.
        case(&format!("{ours:?} on two hosts with an idle docker0"), || run(ours, &docked, 4))?;
        case(&format!("{other:?} fails"), || {
            let failure =
                run(other, &one, 2).err().context("it ran with no such provider")?.to_string();
            ensure!(
                !failure.contains("point_to_point: ok") && !failure.contains("timeout: sending"),
                "{failure}"
            );
            Ok(())
        })?;
    }

    let debian =
        tools::unpacked(sh, "mpi-programs", &["netpipe-openmpi", "hpcc", "libblas3"])?.join("usr");
    let stack = Stack::Mtl("barewire");
    let blas = debian.join(format!("lib/{}-linux-gnu/blas", std::env::consts::ARCH));
    let libraries = std::env::join_paths([stack.prefix(sh)?.join("lib"), blas])?;
    let launch = |program: &str| -> Result<Command> {
        let mut command = stack.launcher(sh, &stage, &one, 2, PATIENCE)?;
        command.arg(debian.join("bin").join(program)).env("LD_LIBRARY_PATH", &libraries);
        Ok(command)
    };
    let _inside = one.enter()?;
    for link in LINKS {
        case(&format!("NetPIPE's integrity mode, with FI_BAREWIRE_SHM={link}"), || {
            let text = transcript(
                launch("NPopenmpi")?
                    .args(["-i", "-n", "5", "-u", "4194304"])
                    .env("FI_BAREWIRE_SHM", link),
            )?;
            ensure!(
                text.matches("Integrity check passed").count() >= 30 && !text.contains("failed"),
                "{text}"
            );
            Ok(())
        })?;
    }
    case("HPC Challenge", || {
        fs::write(stage.path().join("hpccinf.txt"), hpcc_input())?;
        transcript(&mut launch("hpcc")?)?;
        let results = fs::read_to_string(stage.path().join("hpccoutf.txt"))?;
        let verdicts =
            ["\nSuccess=1\n", "\nMPIRandomAccess_Errors=0\n", "\nPTRANS_residual=0\n", "PASSED"];
        ensure!(
            verdicts.iter().all(|it| results.contains(it)) && !results.contains("FAILED"),
            "{results}"
        );
        Ok(())
    })
}

/// HPC Challenge reads one value a line, after two lines of title: a matrix of order 400 in blocks of 40,
/// on a grid of 1 by 2, with a residual of at most 16.
fn hpcc_input() -> String {
    let values = "- - - 8 1 400 1 40 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0";
    values.replace(' ', "\n") + "\n"
}
