//! Hosts that are network namespaces, on one subnet at MTU 1500.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::namespace::{Namespace, Visit};

pub struct Lan(Vec<Namespace>);

impl Lan {
    /// One host has only its loopback. Two have a veth pair, and more a bridge in the first.
    pub fn new(sh: &Shell, hosts: usize) -> Result<Self> {
        Self::after(sh, hosts, &[])
    }

    /// As [`new`](Self::new), where Docker has first given each host an idle bridge at the same address.
    pub fn with_docker(sh: &Shell, hosts: usize) -> Result<Self> {
        let docker =
            ["ip link add docker0 up type bridge", "ip address add 198.19.0.1/24 dev docker0"];
        Self::after(sh, hosts, &docker)
    }

    /// Runs `commands` on each host before it is cabled.
    fn after(sh: &Shell, hosts: usize, commands: &[&str]) -> Result<Self> {
        let lan = Self((0..hosts).map(|_| Namespace::new()).collect::<Result<_>>()?);
        let run = |line: String| {
            let words: Vec<_> = line.split(' ').collect();
            let (program, arguments) = (words[0], &words[1..]);
            cmd!(sh, "{program} {arguments...}").read().map(drop)
        };
        lan.on_each(|| Ok(commands.iter().try_for_each(|&line| run(line.into()))?))?;
        let _first = lan.enter()?;
        if hosts > 2 {
            run("ip link add wire type bridge".into())?;
        }
        for (index, host) in lan.0.iter().enumerate().skip(1) {
            let near = if hosts > 2 { format!("to{index} up master wire") } else { "wire".into() };
            run(format!("ip link add {near} type veth peer wire netns {}", host.path()))?;
        }
        for (host, address) in lan.0.iter().zip(lan.addresses()) {
            let _inside = host.enter()?;
            run("ip link set lo up".into())?;
            if hosts > 1 {
                run(format!("ip address add {address}/24 dev wire"))?;
                run("ip link set wire addrgenmode none up".into())?;
                // Otherwise 64 KiB crosses, and is lost, in one piece.
                run("ethtool -K wire tso off tx-udp-segmentation off".into())?;
            }
        }
        Ok(lan)
    }

    /// Goes to the first host.
    pub fn enter(&self) -> Result<Visit> {
        self.0[0].enter()
    }

    pub fn addresses(&self) -> Vec<String> {
        (1..=self.0.len()).map(|number| format!("198.18.0.{number}")).collect()
    }

    /// Has each host drop one in a hundred of the packets of `protocols` that reach it.
    pub fn lose(&self, sh: &Shell, protocols: &str) -> Result<()> {
        let rules = format!(
            "add table ip loss
            add chain ip loss input {{ type filter hook input priority 0; }}
            add rule ip loss input iifname wire ip protocol {{ {protocols} }} numgen random mod 100 0 counter drop"
        );
        self.on_each(|| Ok(cmd!(sh, "nft {rules}").quiet().run()?)).map(drop)
    }

    /// How many packets have been lost so far.
    pub fn lost(&self, sh: &Shell) -> Result<u64> {
        let counts = self.on_each(|| {
            let rules = cmd!(sh, "nft list table ip loss").read()?;
            let mut words = rules.split_whitespace().skip_while(|&word| word != "packets");
            Ok(words.nth(1).context("nft shows no counter")?.parse::<u64>()?)
        })?;
        Ok(counts.iter().sum())
    }

    pub fn on_each<T>(&self, work: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        self.0.iter().map(|host| host.enter().and_then(|_inside| work())).collect()
    }

    /// Writes a program that does what `rsh ADDRESS COMMAND` would. Each host has a name of its own, so
    /// that MPI takes it for another machine.
    pub fn remote_shell(&self, directory: &Path) -> Result<PathBuf> {
        let mut script = String::from("#!/bin/sh\ncase $1 in\n");
        for (index, (host, address)) in self.0.iter().zip(self.addresses()).enumerate() {
            writeln!(script, "{address}) net={} name=host{index} ;;", host.path())?;
        }
        script += "*) exit 1 ;;\nesac\nshift\n";
        script += "exec nsenter --net=$net unshare --uts sh -c \"echo $name >/proc/sys/kernel/hostname; $*\"\n";
        let path = directory.join("remote-shell");
        fs::write(&path, script)?;
        fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
        Ok(path)
    }
}
