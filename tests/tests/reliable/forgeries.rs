//! Packets that pass their checksum, and lie. `docs/wire-format.md` has the offsets.

use std::time::Duration;

use barewire::DropReason;
use barewire::fabric::{
    Access, Atomic, AtomicOp, Buffer, EndpointOptions, Failure, Operation, WorkerPlan,
};
use barewire_tests::sim::net::Links;
use barewire_tests::sim::random::Random;
use barewire_transport::reliable::{OVERHEAD, VERSION};
use barewire_wire::checksum::crc32c;

use crate::bed::Bed;
use crate::host::{Host, buffer};
use crate::rigs::Simulated;

const CRC: usize = 4;
/// Where a packet has its acknowledgement of the request lane, and its first record.
const ACK: usize = 16;
const RECORD: usize = OVERHEAD - CRC;

/// Has `change` see each packet from `host`, and then mends the packet's checksum.
fn forge(bed: &Bed<Simulated>, host: &Host, mut change: impl FnMut(&mut [u8]) + Send + 'static) {
    let from = host.address().ip();
    bed.ground.net.set_filter(move |packet| {
        if packet.from.ip() == from {
            let (bytes, crc) = packet.payload.split_last_chunk_mut::<CRC>().unwrap();
            change(bytes);
            *crc = crc32c(bytes).to_le_bytes();
        }
        true
    });
}

fn violations(host: &Host) -> u64 {
    host.worker().port_counters().drops.get(DropReason::Violation)
}

pub fn a_bad_opcode_or_length_is_counted_and_fails_that_peer_alone() {
    // The packet's kind, then the record's kind, fields and length.
    for (at, is_fatal) in [(1, false), (RECORD, true), (RECORD + 1, true), (RECORD + 3, true)] {
        let bed = Bed::simulated(1, Links::default());
        let ((a, b), mut c) = (bed.pair(), bed.host(&WorkerPlan::new()));
        c.peer = c.meet(&b);
        [&a, &c].iter().for_each(|it| it.deliver(&b, 8));
        bed.rest();
        let mut first = Some(0x7f);
        forge(&bed, &a, move |bytes| first.take().into_iter().for_each(|it| bytes[at] = it));
        a.send(1, 1, 8);
        assert_eq!(a.next().result(), if is_fatal { Err(Failure::Violation) } else { Ok(()) });
        assert_eq!((violations(&b), b.statistics().stored_messages), (1, usize::from(!is_fatal)));
        [&c, &a].iter().for_each(|it| it.deliver(&b, 8));
        assert_eq!(c.statistics().connections, 1);
    }
}

pub fn a_grant_of_bytes_outside_its_message_sends_none() {
    const GRANT: u8 = 16;
    // The highest bytes of its offset and of its end.
    for at in [RECORD + 15, RECORD + 23] {
        let bed = Bed::simulated(1, Links::default());
        let (a, b) = bed.pair();
        forge(&bed, &b, move |bytes| {
            if bytes.get(RECORD) == Some(&GRANT) && bytes.len() > at {
                bytes[at] = 1;
            }
        });
        b.receive(1, 50_000);
        a.send(1, 1, 50_000);
        assert_eq!([a.next().result(), b.next().result()], [Err(Failure::Violation); 2]);
        assert_eq!(violations(&a), 1);
    }
}

pub fn an_acknowledgement_of_what_was_never_sent_completes_nothing() {
    let bed = Bed::simulated(1, Links::default());
    let (a, b) = bed.pair();
    a.deliver(&b, 8);
    forge(&bed, &b, |bytes| {
        let ack = bytes[ACK..].first_chunk_mut().unwrap();
        *ack = u32::from_le_bytes(*ack).wrapping_add(1).to_le_bytes();
    });
    a.send(1, 1, 8);
    bed.until(|| violations(&a) > 0);
    assert!(a.pop().is_none());
    forge(&bed, &b, |_| {});
    a.done(Operation::Send);
}

pub fn a_peer_of_another_wire_version_is_refused_with_the_reason() {
    let bed = Bed::simulated(1, Links::default());
    let (a, b) = bed.pair();
    forge(&bed, &a, |bytes| bytes[0] += 1);
    a.send(1, 1, 8);
    assert_eq!(a.next().result(), Err(Failure::Version(VERSION)));
    assert!(b.worker().port_counters().drops.get(DropReason::Refused) > 0);
    assert_eq!((b.statistics().connections, b.statistics().stored_messages), (0, 0));
}

/// Starts a little of everything, in buffers whose last 8 bytes are not posted.
fn post_everything(host: &Host, other: &Host) {
    let (_, remote) = other.window(vec![0; 3000], Access::ReadWrite);
    let (region, _) = host.window(vec![0; 4000], Access::Local);
    let (mut worker, add) = (host.worker(), Atomic::new(AtomicOp::Sum, &[1u32]));
    for (tag, len) in [8, 3000, 8, 3000, 8, 3000].into_iter().enumerate() {
        worker.send(host.peer, buffer(1, len)).tag(tag as u64 / 2).post().unwrap();
    }
    worker.write(host.peer, buffer(1, 3000), remote).data(1).post().unwrap();
    worker.inject_write(host.peer, b"denied", Default::default()).post().unwrap();
    worker.read(host.peer, Buffer::zeroed(3008), remote).range(..3000).post().unwrap();
    worker.fetch_atomic(host.peer, add, Buffer::zeroed(12), remote).range(..4).post().unwrap();
    worker.receive_many(host.endpoint, region, 1).tag(0).post().unwrap();
    for _ in 0..2 {
        worker.receive(host.endpoint, Buffer::zeroed(2008)).range(..2000).tag(2).post().unwrap();
    }
}

pub fn a_peer_that_scribbles_on_its_records_harms_only_itself() {
    let mut caught = 0;
    for seed in 0..1000 {
        let (bed, mut random) = (Bed::simulated(seed, Links::default()), Random::new(seed));
        let plan = WorkerPlan::small().stored_messages(1);
        let ((liar, mut victim), other) = (bed.pair_with(&plan), bed.host(&plan));
        forge(&bed, &liar, move |bytes| {
            let records = bytes.get_mut(RECORD..).filter(|_| random.chance(0.15));
            if let Some(records) = records.filter(|it| !it.is_empty()) {
                // Its kind, its id, or any byte of its header.
                let places = [0, 4, random.below(48) as usize];
                let at = random.pick(&places) % records.len();
                let choices = [0, 1, 0xff, random.below(24) as u8, records[at].wrapping_add(1)];
                records[at] = random.pick(&choices);
            }
        });
        post_everything(&liar, &victim);
        post_everything(&victim, &liar);
        bed.pass(Duration::from_micros(300));
        for host in [&liar, &victim].repeat(2) {
            let claimed = host.worker().peek(host.endpoint).tag(1).claim().unwrap();
            bed.pass(Duration::from_micros(300));
            if let Some((_, claim)) = claimed {
                let _ = host
                    .worker()
                    .receive(host.endpoint, Buffer::zeroed(8))
                    .range(..0)
                    .claimed(claim)
                    .post();
            }
        }
        caught += violations(&victim);

        victim.worker().close(victim.endpoint, Duration::ZERO).unwrap();
        while let Some(done) = victim.pop() {
            let is_filled = !matches!(done.operation(), Operation::Send | Operation::Write);
            assert!(done.into_buffer().is_none_or(|it| !is_filled || it.ends_with(&[0; 8])));
        }
        victim.assert_whole();
        victim.endpoint = victim.open(|queue| EndpointOptions::reliable(queue));
        victim.peer = victim.meet(&other);
        victim.deliver(&other, 8);
    }
    assert!(caught > 300, "{caught}");
}
