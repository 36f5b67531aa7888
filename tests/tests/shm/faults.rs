//! Peers that die, stop or scribble. In each list of loads the first is a bystander's.

use std::time::{Duration, Instant};

use barewire::fabric::{Buffer, Failure, WorkerPlan};
use barewire_tests::program::PATIENCE;
use barewire_tests::resident;
use barewire_tests::sim::random::Random;
use rustix::process::Signal;

use crate::child::Child;
use crate::load::Load;
use crate::node::{Node, echo, pattern};

fn impatient() -> Node {
    Node::with(WorkerPlan::new().silence_limit(Duration::from_millis(1500)), "shm", 0)
}

pub fn a_peer_that_is_killed_under_load_fails_alone_and_is_freed() {
    let (bystander, mut node) = (echo(), Node::new("shm"));
    let mut loads = vec![Load::on(node.meet(&bystander))];
    for round in 1..30 {
        let victim = echo();
        loads.push(Load::on(node.meet(&victim)));
        node.run(&mut loads, |it| it[1].echoed >= round && it[0].echoed > 0);
        assert_eq!((loads[1].failure, resident::pairs().len()), (None, 2));
        victim.signal(Signal::KILL);
        node.run(&mut loads, |it| it[1].has_ended());
        assert_eq!(loads.pop().unwrap().failure, Some(Failure::NoEndpoint));
        assert_eq!((node.worker.statistics().local_peers, resident::pairs().len()), (1, 1));
        node.carry_on(&mut loads, 9);
    }
    drop(bystander);
    node.run(&mut loads, |it| it[0].has_ended());
    let left = node.worker.statistics();
    assert_eq!((left.sends, left.receives, left.replies, left.local_peers), (0, 0, 0, 0));
}

pub fn a_peer_that_is_stopped_under_load_holds_up_nobody_and_resumes() {
    let (bystander, mut victim, mut node) = (echo(), echo(), Node::new("shm"));
    let mut loads = [&bystander, &victim].map(|it| Load::on(node.meet(it)));
    for round in 1..10 {
        let enough = loads[1].echoed + 10 + round;
        node.run(&mut loads, |it| it[1].echoed >= enough);
        victim.stop();
        node.carry_on(&mut loads, 100);
        victim.signal(Signal::CONT);
    }
    assert_eq!(loads[1].failure, None);
}

pub fn only_a_peer_that_does_not_poll_is_failed_for_silence() {
    let (mut child, mut node) = (echo(), impatient());
    let peer = node.meet(&child);
    node.greet(peer).unwrap();
    node.worker.receive(node.endpoint, Buffer::zeroed(8)).from(peer).post().unwrap();
    assert!(node.worker.next(&mut node.queue, Duration::from_millis(2200)).unwrap().is_none());

    child.stop();
    let start = Instant::now();
    assert_eq!(node.next().result(), Err(Failure::Silent));
    assert!(start.elapsed() > Duration::from_secs(1));
    assert_eq!(node.greet(peer), Err(Failure::Silent));
    child.signal(Signal::CONT);
    assert_eq!(node.greet(peer), Ok(()));
}

/// Has a sender run one instruction at a time, and kills it after `most`. Says how many it ran, and
/// how many messages came.
fn step_through_sends(most: usize) -> (usize, usize) {
    const SENT: [usize; 4] = [8, 200, 41, 2500];
    let mut node = Node::new("shm");
    let address = node.address();
    let mut child = Child::fork(|_| {
        let mut node = Node::new("shm");
        let (peer, messages) = (node.insert(address), SENT.map(|len| pattern(len, 1).leak()));
        node.greet(peer).unwrap();
        // SAFETY: neither call takes a pointer that it follows.
        let outcomes =
            unsafe { (libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0), libc::raise(libc::SIGSTOP)) };
        assert_eq!(outcomes, (0, 0));
        messages.into_iter().for_each(|bytes| node.worker.send(peer, bytes).post().unwrap());
        node.worker.poll().unwrap();
        std::mem::forget(node);
    });
    node.worker.receive(node.endpoint, Buffer::zeroed(5)).post().unwrap();
    let peer = node.done().peer().unwrap();
    for len in SENT {
        node.worker.receive(node.endpoint, Buffer::zeroed(len)).from(peer).post().unwrap();
    }

    let (mut steps, mut whole, mut ended) = (0, 0, 0);
    let mut check = |done: barewire::fabric::Completion<'_>| {
        whole += usize::from(done.result().is_ok());
        assert!(
            done.result() == Err(Failure::NoEndpoint)
                || done.bytes() == pattern(SENT[whole - 1], 1)
        );
    };
    while child.wait().stopped() && steps < most {
        node.worker.poll().unwrap();
        ended += std::iter::from_fn(|| node.queue.pop()).map(&mut check).count();
        // SAFETY: as above.
        let outcome =
            unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, child.pid.as_raw_pid(), 0, 0) };
        assert_eq!(outcome, 0);
        steps += 1;
    }
    drop(child);
    (ended..SENT.len()).for_each(|_| check(node.next()));
    (steps, whole)
}

pub fn after_any_instruction_of_a_sender_each_message_is_whole_or_absent() {
    let (steps, whole) = step_through_sends(usize::MAX);
    assert_eq!(whole, 4);
    let survivors = [0, 1, 2, 3].map(|quarter| step_through_sends(steps * quarter / 4).1);
    assert!(survivors[0] == 0 && survivors[3] > 0, "{survivors:?} in {steps} steps");
}

pub fn a_peer_that_writes_rubbish_into_its_lanes_harms_only_itself() {
    let (bystander, mut node) = (echo(), Node::new("shm"));
    let mut loads = vec![Load::on(node.meet(&bystander))];
    let mut violations = 0;
    for seed in 0..40 {
        let inherited = resident::mappings();
        let scribbler = Child::fork(|pipe| {
            let mut random = Random::new(seed);
            Node::new("shm").echo_and(pipe, || {
                for memory in resident::mappings().into_iter().filter(|it| !inherited.contains(it))
                {
                    // Some spare the header, and some change only the starts of lines, where stamps are.
                    let (first, step) = [(0, 1), (512, 1), (512, 64), (512, 8)][seed as usize % 4];
                    for _ in 0..1 << (seed / 4 + 4) {
                        let at = first
                            + random.below(((memory.len() - first) / step) as u64) as usize * step;
                        // SAFETY: it is a byte of shared memory, to which there is no reference.
                        unsafe {
                            ((memory.start + at) as *mut u8).write_volatile(random.below(256) as u8)
                        };
                    }
                }
            });
        });
        let peer = node.meet(&scribbler);
        node.worker.inject(peer, &[]).post().unwrap();
        assert!(node.worker.drain(PATIENCE).unwrap());
        loads.push(Load { is_honest: false, ..Load::on(peer) });
        // It may equally be noticed, leave its lanes stuck, or spoil only payloads.
        node.carry_on(&mut loads, 40);
        violations += u32::from(loads[1].failure == Some(Failure::Violation));
        drop(scribbler);
        node.run(&mut loads, |it| it[1].has_ended());
        node.worker.remove(loads.pop().unwrap().peer).unwrap();
    }
    assert!(violations > 0);
    node.carry_on(&mut loads, 9);
}
