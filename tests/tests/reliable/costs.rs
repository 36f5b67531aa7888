//! What traffic costs: packets, as the statistics count them, and no allocation.

use barewire::fabric::{Access, Atomic, AtomicOp, Buffer, Operation, WorkerPlan};
use barewire_tests::allocator::Counting;

use crate::bed::{Bed, PROTOCOLS};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn statistics_follow_the_traffic_of_each_peer(bed: &Bed) {
    let ((a, b), c) = (bed.pair(), bed.host(&WorkerPlan::new()));
    let idle = a.meet(&c);
    a.send(1, 1, 300);
    a.done(Operation::Send);
    let stored = b.statistics();
    assert_eq!((stored.messages_stored, stored.stored_messages, stored.stored_bytes), (1, 1, 512));
    a.deliver(&b, 1 << 20);

    let [busy, idle] = [a.peer, idle].map(|peer| a.worker().peer_statistics(peer).unwrap());
    let packets = (1 << 20) / busy.longest_fragment as u64;
    assert!(busy.is_connected && busy.window > 0 && !busy.round_trip.is_zero(), "{busy:?}");
    assert!((packets..2 * packets).contains(&(busy.packets_sent - busy.retransmits)), "{busy:?}");
    assert_eq!(idle, Default::default());
    let total = a.statistics();
    assert_eq!((total.connections, total.connections_failed, total.peers), (1, 0, 2));
    assert_eq!((total.packets_sent, total.retransmits), (busy.packets_sent, busy.retransmits));
    assert!((packets..=total.packets_sent).contains(&b.statistics().packets_received));
}

pub fn small_messages_share_packets(bed: &Bed) {
    let (a, b) = bed.pair();
    a.deliver(&b, 1);
    let sent = || a.statistics().packets_sent;
    let before = sent();
    (0..1000).for_each(|_| a.worker().inject(a.peer, &[0; 8]).post().unwrap());
    bed.until(|| b.statistics().stored_messages == 1000);
    assert!(sent() - before < 50, "{} packets", sent() - before);
}

pub fn nothing_allocates_after_set_up(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::small().stored_messages(1));
    let (_, remote) = b.window(vec![0; PROTOCOLS[2]], Access::ReadWrite);
    let bytes: &[u8] = vec![1; PROTOCOLS[2]].leak();
    let mut room = Some(Buffer::zeroed(bytes.len()));
    let allocations = Counting::during(|| {
        for len in PROTOCOLS {
            let refused = b.statistics().messages_refused;
            (0..3).for_each(|_| a.worker().send(a.peer, &bytes[..len]).silent().post().unwrap());
            bed.until(|| b.statistics().messages_refused > refused);
            for _ in 0..3 {
                b.worker().receive(b.endpoint, room.take().unwrap()).post().unwrap();
                room = b.done(Operation::Receive).into_buffer();
            }
            a.worker().write(a.peer, &bytes[..len], remote).silent().post().unwrap();
            a.worker().read(a.peer, room.take().unwrap(), remote).range(..len).post().unwrap();
            let (add, fetched) =
                (Atomic::new(AtomicOp::Sum, &[1u8]), a.done(Operation::Read).into_buffer());
            a.worker().fetch_atomic(a.peer, add, fetched.unwrap(), remote).post().unwrap();
            room = a.done(Operation::FetchAtomic).into_buffer();
        }
    });
    assert_eq!(allocations, 0);
}
