//! The soak: `soak SECONDS`, as root. `cargo xtask soak` runs it.
//!
//! Four processes on two hosts, which are network namespaces, all talk to each other: through shared
//! memory on one host, and across a cable that loses packets. One on each host lives throughout. The
//! other two are killed, stopped or told to exit, four times a second.

mod mailbox;
mod node;
mod visitor;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use barewire_tests::sim::random::Random;
use barewire_tests::veth::Namespace;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const NODES: usize = 4;
const ROUNDS_A_SECOND: usize = 4;
/// How much more the lasting nodes may hold in the last quarter of a run than in the first half. Pages
/// of a table become resident at first use, and a peer may be met before its last life has been lost.
const SLACK: [(&str, u64); 4] =
    [("KiB resident", 512), ("KiB of heap", 16), ("descriptors", 1), ("pairs", 1)];

const fn is_mortal(node: usize) -> bool {
    node >= 2
}

fn ip(node: usize) -> String {
    format!("198.18.0.{}", 1 + node % 2)
}

/// One life of a node. Dropping it kills it.
struct Life {
    child: Child,
    answers: mpsc::Receiver<String>,
}

impl Life {
    fn start(hosts: &[Namespace; 2], node: usize, life: usize) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([node, life].map(|it| it.to_string()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = hosts[node % 2].within(|| command.spawn()).unwrap();
        let (output, (relay, answers)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|it| relay.send(it.ok()?).ok())
        });
        let mut life = Self { child, answers };
        life.ask("holdings");
        life
    }

    fn ask(&mut self, question: &str) -> Value {
        let _ = writeln!(self.child.stdin.as_ref().unwrap(), "{question}");
        // Only time in which we run counts.
        let answer = (0..60).find_map(|_| self.answers.recv_timeout(Duration::from_secs(1)).ok());
        answer
            .unwrap_or_else(|| panic!("a node failed, or hangs, at {question:?}"))
            .parse()
            .unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let status = self.child.wait().unwrap();
        let is_as_meant = status.success() || status.signal() == Some(Signal::KILL.as_raw());
        assert!(is_as_meant || thread::panicking(), "a node ended with {status}");
    }
}

fn hosts() -> [Namespace; 2] {
    let hosts = [(); 2].map(|()| Namespace::apart());
    hosts[0].cable("wire", &hosts[1], "wire", 1);
    for (node, host) in hosts.iter().enumerate() {
        host.sh(&format!(
            "ip address add {}/24 dev wire; ip link set lo up
             ethtool -K wire tso off gso off tx-udp-segmentation off
             nft add table ip loss
             nft add chain ip loss input '{{ type filter hook input priority 0; }}'
             nft add rule ip loss input iifname wire numgen random mod 50 0 counter drop",
            ip(node)
        ));
    }
    hosts
}

/// Upsets a mortal node in each round. Gives what the others hold after each, and how many lives ended.
fn upset(hosts: &[Namespace; 2], lives: &mut Vec<Life>, rounds: usize) -> (Vec<[Value; 2]>, usize) {
    let (mut random, mut deaths) = (Random::new(1), 0);
    let round = |round| {
        let (node, whole) = (2 + random.index(2), Duration::from_secs(1) / ROUNDS_A_SECOND as u32);
        let (how, absence) = (random.below(5), random.span(whole / 3));
        if how == 0 {
            lives[node].signal(Signal::STOP);
            thread::sleep(absence);
            lives[node].signal(Signal::CONT);
        } else {
            let mut old = lives.remove(node);
            if how == 1 {
                // This closes its input first, at which it exits.
                old.child.wait().unwrap();
            }
            drop(old);
            thread::sleep(absence);
            lives.insert(node, Life::start(hosts, node, 1 + round));
            lives[node].ask("go");
            deaths += 1;
        }
        thread::sleep(whole - absence);
        [0, 1].map(|node| lives[node].ask("holdings"))
    };
    ((0..rounds).map(round).collect(), deaths)
}

fn soak(seconds: usize) {
    let hosts = hosts();
    let mut lives: Vec<_> = (0..NODES).map(|node| Life::start(&hosts, node, 0)).collect();
    lives.iter_mut().for_each(|it| _ = it.ask("go"));
    let (samples, deaths) = upset(&hosts, &mut lives, seconds * ROUNDS_A_SECOND);

    let [sent, received] = ["finish", "received"]
        .map(|question| lives.iter_mut().map(|it| it.ask(question)).collect::<Vec<_>>());
    for (from, to) in (0..NODES).flat_map(|from| (0..NODES).map(move |to| (from, to))) {
        assert_eq!(sent[from]["last"][to], received[to]["last"][from], "from {from} to {to}");
    }
    println!("In {seconds} s and {deaths} deaths, the two nodes that lasted had:");
    for answers in [&received, &sent] {
        for what in answers[0].as_object().unwrap().keys().filter(|&it| it != "last") {
            let count: u64 = answers[..2].iter().map(|it| it[what].as_u64().unwrap()).sum();
            println!("{count:>12}  {what}");
            assert!(count > 0, "there were no {what}");
        }
    }
    for (node, (what, slack)) in [0, 1].into_iter().flat_map(|node| SLACK.map(|it| (node, it))) {
        let most =
            |part: &[[Value; 2]]| part.iter().map(|it| it[node][what].as_u64().unwrap()).max();
        let (early, late) = (&samples[..samples.len() / 2], &samples[samples.len() * 3 / 4..]);
        let (early, late) = (most(early).unwrap(), most(late).unwrap());
        println!("{late:>12}  {what} in node {node} at the end, and {early} in the first half");
        assert!(late <= early + slack, "it grows");
    }
}

fn main() -> ExitCode {
    let numbers: Result<Vec<usize>, _> = env::args().skip(1).map(|it| it.parse()).collect();
    match numbers.as_deref() {
        Ok(&[seconds @ 1..=1_000_000]) => soak(seconds),
        Ok(&[node, life]) => node::live(node, life as u32),
        _ => {
            eprintln!("usage: soak SECONDS");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
