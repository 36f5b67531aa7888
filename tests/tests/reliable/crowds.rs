//! Workers with many peers, and many regions.

use barewire::fabric::{Access, EndpointOptions, Operation, WorkerPlan};
use barewire_tests::sim::net::{Faults, Links};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::bed::Bed;
use crate::host::buffer;
use crate::rigs::Ground;

/// Each of `count` endpoints of one worker sends twice to each of as many on another. A worker keeps
/// no conversation for most idle peers, so the second message has to start its own again.
fn mesh(bed: &Bed<impl Ground + ?Sized>, count: usize) {
    let plan = WorkerPlan::new().endpoints(count + 1).peers(count * count);
    let (a, b) = (bed.host(&plan.clone().eager_size(64)), bed.host(&plan.stored_messages(4)));
    let open = |_| {
        let far = b.open(|it| EndpointOptions::reliable(it).share_receives(b.endpoint));
        (a.open(|it| EndpointOptions::reliable(it)), far)
    };
    let (near, far): (Vec<_>, Vec<_>) = (0..count).map(open).unzip();
    for (round, from) in near.repeat(2).into_iter().enumerate() {
        let message = |to: usize| (round * count + to, [8, 100][to % 2]);
        for (to, &endpoint) in far.iter().enumerate() {
            let (address, (number, len)) = (b.worker().address(endpoint).unwrap(), message(to));
            let peer = a.worker().insert(from, address).unwrap();
            a.worker().send(peer, buffer(number, len)).tag(to as u64).post().unwrap();
        }
        (0..count as u64).for_each(|tag| b.receive(tag, 100));
        for _ in 0..count {
            let done = b.done(Operation::Receive);
            let (to, (number, len)) = (done.context() as usize, message(done.context() as usize));
            assert_eq!(done.endpoint(), far[to]);
            assert_same(done.bytes(), &payload(number, len), number);
            a.done(Operation::Send);
        }
    }
    for host in [a, b] {
        host.assert_whole();
        assert_eq!(host.statistics().peers, count * count);
    }
}

pub fn a_hundred_peers_take_turns(bed: &Bed) {
    mesh(bed, 10);
}

pub fn sixteen_thousand_peers_take_turns_on_a_lossy_network() {
    let bed = Bed::simulated(1, Links::default());
    bed.ground.net.set_faults(Faults { loss: 0.01, ..Faults::default() });
    mesh(&bed, 128);
}

pub fn each_of_65_535_regions_is_reached_by_its_own_key(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().regions(65_535));
    let windows: Vec<_> = (0..65_535).map(|_| b.window(vec![0; 8], Access::Write)).collect();
    for &(_, remote) in &windows {
        let key = remote.key.to_le_bytes();
        a.find(|| a.worker().inject_write(a.peer, &key, remote).post().ok());
    }
    a.assert_whole();
    assert!(windows.iter().all(|&(it, remote)| b.contents(it) == remote.key.to_le_bytes()));
    assert!(b.worker().register(b"one more", Access::Read).post().is_err());
}
