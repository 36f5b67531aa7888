//! Workers with many peers, and many regions.

use std::time::Duration;

use barewire::fabric::{Access, Buffer, EndpointOptions, Failure, Operation, WorkerPlan};
use barewire_tests::sim::net::{Faults, Links};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::bed::Bed;
use crate::host::{Host, buffer};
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

/// With this many peers, a worker finds what belongs to each by hash.
pub fn closing_some_of_many_endpoints_ends_their_operations_and_no_others(bed: &Bed) {
    const COUNT: usize = 10;
    let plan = WorkerPlan::new().endpoints(COUNT + 1).eager_size(8);
    let (a, b) = (bed.host(&plan), bed.host(&plan));
    let open = |host: &Host| [(); COUNT].map(|()| host.open(|it| EndpointOptions::reliable(it)));
    let (near, far) = (open(&a), open(&b));
    let pairs = || (0..COUNT * COUNT).map(|number| (number, number / COUNT, number % COUNT));
    let meet = |host: &Host, own, other: &Host, theirs| {
        let address = other.worker().address(theirs).unwrap();
        host.worker().insert(own, address).unwrap()
    };
    for ((number, from, to), tag) in pairs().flat_map(|it| [(it, 0), (it, 1)]) {
        let peer = meet(&a, near[from], &b, far[to]);
        a.worker().send(peer, buffer(number, 100)).tag(tag).context(number as u64).post().unwrap();
    }
    bed.until(|| b.statistics().stored_messages == 2 * COUNT * COUNT);

    // One message of each pair is matched, and waits for its bytes. The other is stored, and a receive
    // waits for a third.
    let expect = |(number, from, to): (usize, usize, usize), tag| {
        let (peer, mut worker) = (meet(&b, far[to], &a, near[from]), b.worker());
        let receive = worker.receive(far[to], Buffer::zeroed(100)).from(peer);
        receive.tag(tag).context(number as u64).post().unwrap();
    };
    pairs().for_each(|pair| [0, 2].into_iter().for_each(|tag| expect(pair, tag)));
    let is_closed = |number: usize| number.is_multiple_of(2);
    far.iter().step_by(2).for_each(|&it| b.worker().close(it, Duration::ZERO).unwrap());
    assert_eq!(b.statistics().stored_messages, COUNT * COUNT / 2);
    for pair @ (number, from, to) in pairs().filter(|it| !is_closed(it.0)) {
        expect(pair, 1);
        let peer = meet(&a, near[from], &b, far[to]);
        a.worker().send(peer, buffer(number, 100)).tag(2).context(number as u64).post().unwrap();
    }

    for _ in 0..(2 + 3) * COUNT * COUNT / 2 {
        let (sent, received) = (a.next(), b.next());
        assert_eq!(sent.result().is_err(), is_closed(sent.context() as usize), "{sent:?}");
        match received.context() as usize {
            number if is_closed(number) => assert_eq!(received.result(), Err(Failure::Cancelled)),
            number => assert_same(received.bytes(), &payload(number, 100), number),
        }
    }
    [a, b].iter().for_each(Host::assert_whole);
}

/// Each of the peers has a message stored and a receive posted. Then their host dies.
pub fn twelve_thousand_awaited_peers_share_out_the_probes_and_each_is_found_dead() {
    const COUNT: usize = 110;
    let (bed, limit) = (Bed::simulated(1, Links::default()), Duration::from_secs(30));
    let plan = WorkerPlan::new().endpoints(COUNT + 1).silence_limit(limit).peers(COUNT * COUNT);
    let plan = plan.receives(COUNT * COUNT).stored_messages(COUNT * COUNT);
    let (a, b) = (bed.host(&plan), bed.host(&plan));
    let far: Vec<_> = (0..COUNT).map(|_| b.open(|it| EndpointOptions::reliable(it))).collect();
    for _ in 0..COUNT {
        let near = a.open(|it| EndpointOptions::reliable(it));
        for &endpoint in &far {
            let address = b.worker().address(endpoint).unwrap();
            let peer = a.worker().insert(near, address).unwrap();
            a.worker().send(peer, buffer(0, 8)).post().unwrap();
            a.worker().receive(near, Buffer::zeroed(8)).from(peer).post().unwrap();
        }
        (0..COUNT).for_each(|_| drop(a.done(Operation::Send)));
    }
    bed.pass(Duration::from_secs(2));
    let before = a.statistics().probes;
    bed.pass(Duration::from_secs(9));
    let each_second = (a.statistics().probes - before) / 9;
    assert!((3000..=4096).contains(&each_second), "{each_second}");

    bed.kill(b);
    let killed_at = bed.ground.elapsed();
    (0..COUNT * COUNT).for_each(|_| assert_eq!(a.next().result(), Err(Failure::Silent)));
    assert!(bed.ground.elapsed() - killed_at <= limit + Duration::from_secs(1));
    a.assert_whole();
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
