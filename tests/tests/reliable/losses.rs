//! Networks that lose, repeat, delay and damage packets.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use barewire::DropReason;
use barewire::fabric::{Access, Buffer, ConnectionEventKind, Failure, Operation, WorkerPlan};
use barewire_tests::sim::net::{Faults, Links};
use barewire_tests::sim::payload::{assert_same, payload};
use barewire_tests::sim::random::Random;

use crate::atomics::count_together;
use crate::bed::{Bed, PROTOCOLS};
use crate::connections::{assert_no_events, connect, connected, establish, expect};
use crate::host::buffer;
use crate::rigs::Simulated;

/// A few packets between fresh hosts, which checks its own outcome.
type UnixConnector = fn(&Bed<Simulated>);

const EXCHANGES: [UnixConnector; 9] = [
    |bed| message(bed, 8),
    |bed| message(bed, 3000),
    held_messages,
    write_and_read,
    denial,
    fetch_adds,
    accepted_connection,
    rejected_connection,
    crossed_connects,
];

fn message(bed: &Bed<Simulated>, len: usize) {
    let (a, b) = bed.pair_with(&WorkerPlan::small());
    a.deliver(&b, len);
    [a, b].iter().for_each(|it| it.assert_whole());
}

fn held_messages(bed: &Bed<Simulated>) {
    let (a, b) = bed.pair_with(&WorkerPlan::small().stored_messages(1));
    (0..3).for_each(|number| a.send(number as u64 / 2, number, 8));
    bed.until(|| b.statistics().messages_refused > 0);
    for number in [2, 0, 1] {
        b.receive(number as u64 / 2, 8);
        b.expect(number, 8);
    }
    (0..3).for_each(|_| _ = a.done(Operation::Send));
    [a, b].iter().for_each(|it| it.assert_whole());
}

fn write_and_read(bed: &Bed<Simulated>) {
    let (a, b) = bed.pair_with(&WorkerPlan::small());
    let (_, remote) = b.window(vec![0; 2000], Access::ReadWrite);
    a.worker().write(a.peer, buffer(1, 2000), remote).data(5).post().unwrap();
    a.worker().read(a.peer, Buffer::zeroed(2000), remote).fence().post().unwrap();
    a.done(Operation::Write);
    assert_same(a.done(Operation::Read).bytes(), &payload(1, 2000), "the read");
    assert_eq!(b.done(Operation::RemoteWrite).data(), Some(5));
    [a, b].iter().for_each(|it| it.assert_whole());
}

fn denial(bed: &Bed<Simulated>) {
    let (a, b) = bed.pair_with(&WorkerPlan::small());
    a.worker().inject_write(a.peer, b"no such key", Default::default()).post().unwrap();
    assert_eq!(a.next().result(), Err(Failure::Access));
    [a, b].iter().for_each(|it| it.assert_whole());
}

fn fetch_adds(bed: &Bed<Simulated>) {
    let (a, b) = bed.pair_with(&WorkerPlan::small());
    count_together(&[&a], &b, 2);
    [a, b].iter().for_each(|it| it.assert_whole());
}

fn accepted_connection(bed: &Bed<Simulated>) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    establish(&mut client, &mut server);
    client.worker().shutdown(client.peer).unwrap();
    expect(&server, ConnectionEventKind::Shutdown, b"");
    assert_no_events(bed, &[&client, &server]);
}

fn rejected_connection(bed: &Bed<Simulated>) {
    let (mut client, server) = (connected(bed, 0), connected(bed, 1));
    connect(&mut client, &server, b"");
    let peer = expect(&server, ConnectionEventKind::Requested, b"");
    server.worker().reject(peer, b"no").unwrap();
    expect(&client, ConnectionEventKind::Rejected, b"no");
    assert_no_events(bed, &[&client, &server]);
}

fn crossed_connects(bed: &Bed<Simulated>) {
    let (mut a, mut b) = (connected(bed, 1), connected(bed, 1));
    connect(&mut a, &b, b"a");
    connect(&mut b, &a, b"b");
    expect(&a, ConnectionEventKind::Connected, b"b");
    expect(&b, ConnectionEventKind::Connected, b"a");
    assert_no_events(bed, &[&a, &b]);
}

/// Runs `exchange` with the packets that have these numbers lost, and says how many were sent.
fn run_without(exchange: UnixConnector, lost: [usize; 2]) -> usize {
    let (bed, sent) = (Bed::simulated(1, Links::default()), Arc::new(AtomicUsize::new(0)));
    let count = sent.clone();
    bed.ground.net.set_filter(move |_| !lost.contains(&count.fetch_add(1, Relaxed)));
    exchange(&bed);
    sent.load(Relaxed)
}

pub fn losing_any_packet_or_any_two_of_a_short_exchange_changes_nothing() {
    for exchange in EXCHANGES {
        let clean = run_without(exchange, [usize::MAX; 2]);
        assert!(clean >= 6);
        for first in 0..clean {
            for second in first + 1..run_without(exchange, [first; 2]) {
                run_without(exchange, [first, second]);
            }
        }
    }
}

/// Sequence numbers start 16 below their wrap, so each of these runs crosses it.
pub fn messages_arrive_exactly_once_and_in_order_on_a_terrible_network() {
    for seed in 0..10 {
        let bed = Bed::simulated(seed, Links::default());
        bed.ground.net.set_faults(Faults {
            loss: 0.3,
            bursts: 0.01,
            longest_burst: 20,
            duplication: 0.2,
            reordering: 0.2,
            longest_delay: Duration::from_micros(300),
            corruption: 0.05,
            ..Faults::default()
        });
        let (a, b) = bed.pair();
        let messages = || PROTOCOLS.repeat(5).into_iter().enumerate();
        messages().for_each(|(number, len)| a.send(1, number, len));
        for (number, len) in messages() {
            b.receive(1, len);
            b.expect(number, len);
        }
        messages().for_each(|_| _ = a.done(Operation::Send));
        [&a, &b].iter().for_each(|it| it.assert_whole());
        let drops = b.worker().port_counters().drops;
        assert!(drops.get(DropReason::BadChecksum) > 0 && drops.get(DropReason::Duplicate) > 0);
    }
}

pub fn fetch_adds_apply_once_though_every_packet_is_repeated_and_replies_are_lost() {
    let bed = Bed::simulated(1, Links::default());
    let (a, b) = bed.pair();
    let (target, mut random) = (b.address().ip(), Random::new(1));
    bed.ground.net.set_faults(Faults { duplication: 1.0, ..Faults::default() });
    bed.ground.net.set_filter(move |packet| packet.from.ip() != target || random.chance(0.5));
    count_together(&[&a], &b, 1000);
    assert!(b.statistics().retransmits > 0);
    assert!(b.worker().port_counters().drops.get(DropReason::Duplicate) > 0);
}

pub fn packets_shrink_to_what_the_peer_and_the_path_take() {
    for (mtu, path_mtu, reports_mtu) in
        [(1500, None, false), (9000, Some(1500), true), (9000, Some(1500), false)]
    {
        let bed = Bed::simulated(1, Links::default());
        bed.ground.net.set_faults(Faults { path_mtu, reports_mtu, ..Faults::default() });
        let [mut a, mut b] = [9000, mtu].map(|mtu| {
            bed.ground.mtu.set(mtu);
            bed.host(&WorkerPlan::new())
        });
        a.pair(&mut b);
        a.deliver(&b, PROTOCOLS[2]);
        let longest = a.worker().peer_statistics(a.peer).unwrap().longest_fragment;
        assert!((1400..1472).contains(&longest), "{longest}");
    }
}
