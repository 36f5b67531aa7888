//! The Wireshark dissector, on a conversation that has every kind of packet and of record.

use std::collections::BTreeSet;
use std::net::UdpSocket;

use barewire::fabric::{
    Access, Atomic, AtomicOp, Buffer, CompletionQueue, ConnectionEventKind, Endpoint,
    EndpointOptions, Failure, Peer, RemoteAddress, Worker, WorkerPlan,
};
use barewire_hal_core::Clock;
use barewire_hal_linux::MonotonicClock;
use barewire_tests::program::PATIENCE;
use barewire_tests::veth::Namespace;

use crate::cabled;
use crate::capture::{Capture, MARK_SERVICE, dissect};

const KEY: u64 = 0xfeed;
static BYTES: [u8; 600_000] = [0x5a; _];

struct Side {
    worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
}

/// A client, and a server whose store holds one message.
struct Pair {
    near: Side,
    far: Side,
}

impl Pair {
    fn new(ends: &[Namespace; 2]) -> Self {
        let [near, far] = [0, 1].map(|end| {
            let spec = format!("udp,ip=198.18.0.{}", end + 1).parse().unwrap();
            ends[end].within(|| {
                let mut worker = WorkerPlan::new().stored_messages(1).open(&spec).unwrap();
                let queue = worker.completion_queue(16).unwrap();
                let options = EndpointOptions::connected(&queue).service(7777);
                Side { endpoint: worker.endpoint(options).unwrap(), worker, queue }
            })
        });
        Self { near, far }
    }

    /// Polls both sides until `look` finds something.
    fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = MonotonicClock.now() + PATIENCE;
        loop {
            if let Some(found) = look(self) {
                return found;
            }
            assert!(MonotonicClock.now() < deadline, "stuck");
            self.near.worker.poll().and(self.far.worker.poll()).unwrap();
        }
    }

    /// How the client's next operation ends.
    fn outcome(&mut self) -> Result<(), Failure> {
        self.until(|it| it.near.queue.pop()).result().map(drop)
    }

    fn connect(&mut self, backlog: usize) -> Peer {
        self.far.worker.listen(self.far.endpoint, backlog).unwrap();
        let address = self.far.worker.address(self.far.endpoint).unwrap();
        let peer = self.near.worker.connect(self.near.endpoint, address, b"may I").unwrap();
        if backlog > 0 {
            let request = self.until(|it| it.far.worker.pop_event());
            self.far.worker.accept(request.peer(), self.far.endpoint, &[]).unwrap();
        }
        let answer = self.until(|it| it.near.worker.pop_event()).kind();
        assert_eq!(answer == ConnectionEventKind::Connected, backlog > 0);
        peer
    }

    fn deliver(&mut self, peer: Peer, tag: u64, len: usize) {
        self.far.worker.receive(self.far.endpoint, Buffer::zeroed(len)).tag(tag).post().unwrap();
        self.near.worker.send(peer, &BYTES[..len]).tag(tag).data(tag + 1).post().unwrap();
        self.outcome().unwrap();
        self.until(|it| it.far.queue.pop()).result().unwrap();
    }

    fn overfill_store(&mut self, peer: Peer) {
        (0..2).for_each(|_| self.near.worker.send(peer, &BYTES[..8]).post().unwrap());
        self.until(|it| (it.far.worker.statistics().messages_refused > 0).then_some(()));
        // The server seeks a third message and claims it, and the client takes that back.
        self.near.worker.send(peer, &BYTES[..8]).tag(5).context(5).post().unwrap();
        self.until(|it| (it.far.worker.statistics().messages_refused > 1).then_some(()));
        self.until(|it| it.far.worker.peek(it.far.endpoint).tag(5).claim().unwrap());
        self.far.worker.poll().and(self.near.worker.poll()).unwrap();
        assert!(self.near.worker.cancel(self.near.endpoint, 5));
        for _ in 0..2 {
            self.far.worker.receive(self.far.endpoint, Buffer::zeroed(8)).post().unwrap();
            self.until(|it| it.far.queue.pop()).result().unwrap();
        }
        let outcomes = [(); 3].map(|()| self.outcome());
        assert_eq!(outcomes.iter().filter(|it| it.is_ok()).count(), 2);
    }

    fn use_memory(&mut self, peer: Peer) {
        let region = self.far.worker.register(Buffer::zeroed(BYTES.len()), Access::ReadWrite);
        let region = region.key(KEY).post().unwrap();
        let at = |offset| RemoteAddress { key: KEY, offset };
        let (worker, sum) = (&mut self.near.worker, Atomic::new(AtomicOp::Sum, &[3u64]));
        worker.write(peer, &BYTES[..2], at(24)).post().unwrap();
        worker.atomic(peer, sum, at(8)).post().unwrap();
        worker.fetch_atomic(peer, sum, Buffer::zeroed(8), at(8)).post().unwrap();
        (0..3).for_each(|_| self.outcome().unwrap());

        // This is longer than any window, so it is cancelled while it is under way.
        self.near.worker.write(peer, &BYTES[..], at(0)).context(6).post().unwrap();
        self.near.worker.poll().unwrap();
        assert!(self.near.worker.cancel(self.near.endpoint, 6));
        assert_eq!(self.outcome(), Err(Failure::Cancelled));

        // The first read is longer than any window, so the region goes while it is under way.
        let before = self.far.worker.port_counters().tx_bytes;
        self.near.worker.read(peer, Buffer::zeroed(BYTES.len()), at(0)).post().unwrap();
        self.until(|it| (it.far.worker.port_counters().tx_bytes > before + 5000).then_some(()));
        self.far.worker.deregister(region).unwrap();
        self.near.worker.read(peer, Buffer::zeroed(8), at(0)).post().unwrap();
        (0..2).for_each(|_| assert_eq!(self.outcome(), Err(Failure::Access)));
    }
}

fn converse(ends: &[Namespace; 2]) {
    let mut pair = Pair::new(ends);
    pair.connect(0);
    let peer = pair.connect(1);
    pair.deliver(peer, 7, 2);
    pair.deliver(peer, 9, 20_000);
    pair.overfill_store(peer);
    pair.use_memory(peer);

    ends[1].sh("nft 'add table ip loss
                     add chain ip loss input { type filter hook input priority 0; }
                     add rule ip loss input udp dport 7777 numgen inc mod 10 3 drop'");
    pair.deliver(peer, 11, 30_000);
    ends[1].sh("nft delete table ip loss");
    ends[0].sh("ip link set wire mtu 1300");
    pair.deliver(peer, 13, 3000);

    pair.near.worker.send(peer, &BYTES[..20_000]).post().unwrap();
    pair.near.worker.shutdown(peer).unwrap();
    pair.until(|it| {
        it.far.worker.pop_event().filter(|it| it.kind() == ConnectionEventKind::Shutdown)
    });
    pair.near.worker.close_in_background(pair.near.endpoint).unwrap();
    pair.far.worker.receive(pair.far.endpoint, Buffer::zeroed(20_000)).post().unwrap();
    pair.until(|it| (it.near.worker.statistics().peers == 0).then_some(()));
    pair.far.worker.poll().unwrap();
}

/// Sends plain datagrams from a port of their own, and then on the conversation's flow.
fn send_strays(near: &Namespace) {
    let mut wrong = vec![2, 6];
    wrong.resize(50, 0);
    for service in [MARK_SERVICE, 7777] {
        let socket = near.within(|| UdpSocket::bind(("198.18.0.1", service)).unwrap());
        socket.send_to(&wrong, ("198.18.0.2", service)).unwrap();
    }
}

#[test]
fn tshark_reads_a_whole_conversation() {
    let ends = cabled();
    ends.iter().for_each(|end| _ = end.sh("ethtool -K wire tx-udp-segmentation off"));
    let capture = Capture::start(&ends[0]);
    converse(&ends);
    send_strays(&ends[0]);
    let packets = capture.dissect();
    let values = |field, filter: &[(&str, &str)]| -> BTreeSet<u64> {
        let chosen =
            packets.iter().filter(|it| filter.iter().all(|(key, value)| it.has(key, value)));
        chosen.flat_map(|it| it.all(field)).map(|it| it.parse().unwrap()).collect()
    };

    assert_eq!(values("kind", &[]), (1..=9).collect());
    assert_eq!(values("record.kind", &[]), (1..=13).chain(16..=27).collect());
    for fields in [
        &[("kind", "1"), ("longest", "1472")][..],
        &[("record.kind", "8"), ("record.payload", "6d:61:79:20:49"), ("seq", "4294967280")],
        &[("record.tag", "7"), ("record.data", "8"), ("record.payload", "5a:5a")],
        &[("record.tag", "9"), ("record.total", "20000"), ("record.eager", "16384")],
        &[("record.kind", "16"), ("record.offset", "16384"), ("record.total", "20000")],
        &[("record.kind", "2"), ("record.key", "0x000000000000feed"), ("record.offset", "24")],
        &[("record.kind", "5"), ("record.operation", "2"), ("record.datatype", "7")],
        &[("piece.number", "2"), ("piece.length", "1436")],
    ] {
        assert!(!values("kind", fields).is_empty(), "no packet has {fields:?}");
    }

    // What an acknowledgement holds lies just past what it asks for, and that is sent again.
    let mut running = packets.iter().filter(|it| it.has("flags.stops_requests", "0"));
    let gap = running.find(|it| !it.all("held.requests").is_empty()).unwrap();
    let missing = gap.all("ack.requests")[0];
    assert_eq!(gap.all("held.requests")[0].parse(), Ok(missing.parse::<u32>().unwrap() + 1));
    assert!(packets.iter().any(|it| it.has("seq", missing) && it.has("retransmission", "")));

    // Only the last stray is taken for ours, for its flow's sake, and nothing else is faulted.
    let (stray, rest) = packets.split_last().unwrap();
    assert!(stray.has("bad_crc", "") && stray.has("malformed", ""));
    assert!(!rest.iter().any(|it| it.has("bad_crc", "") || it.has("malformed", "")));
}

#[test]
fn tshark_reads_a_capture_of_version_1() {
    let packets =
        dissect(concat!(env!("CARGO_MANIFEST_DIR"), "/released/capture-1.pcapng").as_ref());
    let values = |field| -> BTreeSet<u64> {
        packets.iter().flat_map(|it| it.all(field)).map(|it| it.parse().unwrap()).collect()
    };
    assert_eq!((values("version"), values("kind")), ([1].into(), (1..=9).collect()));
    assert_eq!(values("record.kind"), (1..=11).chain(16..=22).collect());
    assert_eq!((values("longest"), values("record.eager")), ([1472].into(), [16384].into()));
    assert!(!packets.iter().any(|it| it.has("bad_crc", "") || it.has("malformed", "")));
}
