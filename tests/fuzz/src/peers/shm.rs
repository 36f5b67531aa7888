//! Two parties on the `shm` port, whose stamps, records and acknowledgements are scribbled on.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use barewire::fabric::{Address, Worker, WorkerPlan};
use barewire_tests::resident;
use barewire_transport::shm::SHAPE;

use super::party::{self, Bystander, Party};
use crate::input::{Input, random_scripts};

const HEADER: usize = SHAPE.memory() - 2 * SHAPE.side();

/// On `shm` an address is only a name. This one is no other worker's, in any process.
pub fn fresh_ip() -> IpAddr {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = u128::from(std::process::id()) << 32 | u128::from(COUNT.fetch_add(1, Relaxed));
    Ipv6Addr::from_bits(0x2001_0db8 << 96 | name).into()
}

pub fn open(plan: &WorkerPlan, ip: IpAddr) -> Worker<'static> {
    plan.open(&format!("shm,ip={ip}").parse().unwrap()).unwrap()
}

/// Polls as a worker does before it sleeps, which leaves nothing out whatever the time.
pub fn poll(worker: &mut Worker<'static>, party: &mut Party) {
    for _ in 0..1000 {
        if !worker.arm().unwrap().is_zero() & !party.reap(worker) {
            return;
        }
    }
    panic!("the worker never stops being busy");
}

/// Checks that the worker still works and holds nothing, and gives the party's successes.
pub fn leave(mut worker: Worker<'static>, mut party: Party) -> usize {
    let mut bystander = Bystander::start(&mut worker);
    poll(&mut worker, &mut party);
    party.close(&mut worker);
    poll(&mut worker, &mut party);
    assert!(bystander.is_served(), "another endpoint was held up");
    bystander.close(&mut worker);
    party.audit(&worker)
}

/// Changes a word of the header, or the start of a line that is near where a lane's reader is.
///
/// # Safety
///
/// `memory` is a pair's, and is mapped.
unsafe fn scribble(memory: &Range<usize>, input: &mut Input<'_>) {
    let lane = input.below(5);
    let at = if lane < 4 {
        // SAFETY: it is the word that says how far the lane has been read.
        let read = unsafe { ((memory.start + [256, 260, 0, 4][lane]) as *mut u32).read_volatile() };
        let line =
            (read as u16 as usize + input.pick(&[0, 0, 0, 1, 2])) % (SHAPE.lanes[lane % 2] / 64);
        HEADER + lane / 2 * SHAPE.side() + lane % 2 * SHAPE.lanes[0] + line * 64 + input.below(56)
    } else {
        input.below(4) * 128 + input.below(8)
    };
    let place = (memory.start + at) as *mut [u8; 8];
    // SAFETY: it is inside the memory, to which there is no reference.
    unsafe {
        let mut bytes = place.read_volatile();
        input.spoil(&mut bytes);
        place.write_volatile(bytes);
    }
}

pub fn run(input: &[u8]) -> usize {
    let (mut input, ip) = (Input(input), fresh_ip());
    let (plan, is_connected) = (party::plan(&mut input), input.byte() & 3 == 0);
    let mut sides = [1, 2].map(|service| {
        let mut worker = open(&plan, ip);
        let party = Party::new(&mut worker, service, Address::new(ip, 3 - service), is_connected);
        (worker, party)
    });
    let (worker, party) = &mut sides[0];
    party.act(worker, &mut Input(&[]));
    for side in [0, 1].repeat(3) {
        poll(&mut sides[side].0, &mut sides[side].1);
    }
    while let Some(step) = input.step() {
        let (worker, party) = &mut sides[usize::from(step & 1)];
        match step % 32 {
            0..16 => party.act(worker, &mut input),
            16..30 => poll(worker, party),
            // SAFETY: it is mapped, since no worker runs meanwhile.
            _ => resident::mappings()
                .iter()
                .take(1)
                .for_each(|it| unsafe { scribble(it, &mut input) }),
        }
    }
    let successes = sides.into_iter().map(|(worker, party)| leave(worker, party)).sum();
    assert_eq!(resident::mappings(), [], "a pair's memory is still mapped");
    successes
}

pub fn seeds() -> Vec<Vec<u8>> {
    random_scripts(202)
}
