//! The plainest engine, to test a link alone: a checked stream of bytes on each lane.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::MaybeUninit;
use std::net::SocketAddr;

use barewire_hal_core::Instant;
use barewire_net::datagram::{
    Datagram, IcmpError, Network, Receiver, Route, Socket, Traffic, Verdict,
};
use barewire_queues::Bump;
use barewire_transport::admission::{Callee, Credentials, JobKey, Life, Secret};
use barewire_transport::link::{
    Delivery, Engine, Failure, Lane, MIN_ROOM, PeerId, Pulled, Seq, Ticket, VolatileSlice,
    VolatileSliceMut,
};
use barewire_transport::reliable::{Config, Directory, Reliable};

/// The stream's byte at `offset`. No two nearby stretches, of either lane, are alike.
fn byte(lane: Lane, offset: u64) -> u8 {
    ((offset + ((lane as u64) << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

/// One lane to one peer, in bytes since the connection began.
#[derive(Debug, Default)]
pub struct Stream {
    /// What there is to send.
    pub wanted: u64,
    /// What the peer's engine has taken.
    pub acknowledged: u64,
    /// What has arrived, and been checked.
    pub received: u64,
    /// Puts off all that arrives.
    pub is_stopped: bool,
    pulled: u64,
    /// Each unacknowledged fragment, and where it ends.
    ends: VecDeque<(Seq, u64)>,
}

/// What the engine knows of a peer.
#[derive(Debug, Default)]
pub struct Partner {
    /// By lane.
    pub lanes: [Stream; 2],
    /// Why each of its connections ended.
    pub failures: Vec<Failure>,
    /// Has the link check that it is alive.
    pub is_awaited: bool,
    /// Takes its fragments unchecked.
    pub is_trusted: bool,
}

/// The engine. It panics if its link breaks a promise.
#[derive(Debug, Default)]
pub struct Streams {
    /// By index.
    pub partners: Vec<Partner>,
    /// The bytes that have been acknowledged, on all connections that there have been.
    pub acknowledged: u64,
    /// Refuses new peers.
    pub is_full: bool,
    /// Calls all that arrives malformed.
    pub is_offended: bool,
    /// Lets acknowledgements wait.
    pub is_patient: bool,
    peers: BTreeMap<SocketAddr, PeerId>,
}

impl Streams {
    fn stream(&mut self, peer: PeerId, lane: Lane) -> &mut Stream {
        &mut self.partners[peer.0 as usize].lanes[lane as usize]
    }
}

impl Engine for Streams {
    fn has_more(&self, peer: PeerId, lane: Lane) -> bool {
        let stream = &self.partners[peer.0 as usize].lanes[lane as usize];
        stream.pulled < stream.wanted
    }

    fn pull(
        &mut self,
        peer: PeerId,
        lane: Lane,
        seq: Seq,
        room: VolatileSliceMut<'_>,
    ) -> Option<Pulled> {
        assert!(room.len() >= MIN_ROOM);
        let stream = self.stream(peer, lane);
        let (start, len) = (stream.pulled, (stream.wanted - stream.pulled).min(room.len() as u64));
        (len > 0).then_some(())?;
        stream.pulled += len;
        stream.ends.push_back((seq, stream.pulled));
        let is_split = stream.pulled < stream.wanted;
        let awaited = stream.pulled == stream.wanted && !self.is_patient;
        self.pull_again(peer, lane, [start, len], room.prefix(len as usize));
        Some(Pulled { len: len as usize, ticket: [start, len], awaited, is_split })
    }

    fn pull_again(
        &mut self,
        peer: PeerId,
        lane: Lane,
        [start, len]: Ticket,
        room: VolatileSliceMut<'_>,
    ) {
        let stream = self.stream(peer, lane);
        assert!(start >= stream.acknowledged && start + len <= stream.pulled, "a void ticket");
        assert_eq!(room.len() as u64, len);
        room.copy_from(
            &(start..start + len).map(|offset| byte(lane, offset)).collect::<Vec<_>>()[..],
        );
    }

    fn acknowledged(&mut self, peer: PeerId, lane: Lane, end: Seq) {
        let stream = &mut self.partners[peer.0 as usize].lanes[lane as usize];
        while let Some((_, offset)) = stream.ends.pop_front_if(|(seq, _)| *seq < end) {
            self.acknowledged += offset - std::mem::replace(&mut stream.acknowledged, offset);
        }
    }

    fn deliver(&mut self, peer: PeerId, lane: Lane, fragment: VolatileSlice<'_>) -> Delivery {
        if self.is_offended {
            return Delivery::Malformed;
        }
        let is_trusted = self.partners[peer.0 as usize].is_trusted;
        let stream = self.stream(peer, lane);
        let start = stream.received;
        let mut bytes = vec![0; fragment.len()];
        fragment.copy_to(&mut bytes);
        let wrong =
            bytes.iter().zip(start..).fold(0, |bits, (it, offset)| bits | it ^ byte(lane, offset));
        assert!(wrong == 0 || is_trusted, "{} wrong bytes at {start} of {lane:?}", fragment.len());
        if stream.is_stopped {
            return Delivery::Later;
        }
        stream.received += fragment.len() as u64;
        Delivery::Taken
    }

    fn is_waiting(&self, peer: PeerId) -> bool {
        self.partners[peer.0 as usize].is_awaited
    }

    fn callee(&self, _: PeerId) -> Callee {
        Callee::default()
    }

    fn opened(&mut self, _: PeerId, _: Life) {}

    fn failed(&mut self, peer: PeerId, why: Failure) {
        let partner = &mut self.partners[peer.0 as usize];
        (partner.lanes, partner.is_awaited) = Default::default();
        partner.failures.push(why);
    }
}

impl Directory for Streams {
    fn find(&self, route: &Route) -> Option<PeerId> {
        self.peers.get(&route.address()).copied()
    }

    fn admit(&mut self, route: &Route) -> Option<PeerId> {
        self.find(route).or_else(|| {
            let peer = (!self.is_full).then_some(PeerId(self.partners.len() as u32))?;
            self.partners.push(Partner::default());
            self.peers.insert(route.address(), peer);
            Some(peer)
        })
    }
}

/// The reliable protocol with that engine, on one socket of any network.
pub struct Node<N> {
    /// What is under the link.
    pub network: N,
    /// The link. Its memory is never freed.
    pub link: Reliable<'static>,
    /// What is over it.
    pub engine: Streams,
    /// The link's socket.
    pub socket: Socket,
    /// The peers that have had a send since the last poll.
    hurried: BTreeSet<PeerId>,
}

struct Upward<'a>(&'a mut Reliable<'static>, &'a mut Streams);

impl Receiver for Upward<'_> {
    fn datagram(&mut self, datagram: Datagram<'_>) -> Verdict {
        self.0.receive(datagram, self.1)
    }

    fn icmp_error(&mut self, route: Route, why: IcmpError, quote: &[u8]) {
        self.0.icmp_error(route, why, quote, self.1);
    }
}

/// Runs `carve` on as much memory as it asks for, which is never freed.
pub fn carve_for_good<T>(carve: impl Fn(&mut Bump<'static>) -> T) -> T {
    let mut measure = Bump::empty();
    carve(&mut measure);
    let block: &mut [MaybeUninit<u8>] = Box::leak(Box::new_zeroed_slice(measure.needed()));
    // SAFETY: the block is zeroed, and has no other user.
    carve(&mut unsafe {
        Bump::from_zeroed(std::ptr::NonNull::from(block).cast(), measure.needed())
    })
}

impl<N: Network> Node<N> {
    /// Opens `service`.
    pub fn new(mut network: N, service: u16, config: &Config) -> Self {
        let socket = network.open(service, Traffic::Reliable).unwrap();
        let link = carve_for_good(|bump| Reliable::new(bump, config, network.max_payload()));
        let mut node =
            Self { network, link, engine: Streams::default(), socket, hurried: BTreeSet::new() };
        let secret = Secret::from_bits(config.seed as u64 + 1);
        node.link.listen(socket, Credentials { job_key: JobKey::NONE, secret, is_private: false });
        node
    }

    /// Has it talk only to nodes that have `job_key` too.
    pub fn set_job_key(&mut self, job_key: JobKey) {
        let credentials = Credentials { job_key, ..*self.link.credentials(self.socket) };
        self.link.listen(self.socket, credentials);
    }

    /// Where others reach it.
    pub fn address(&self) -> SocketAddr {
        self.network.address(self.socket)
    }

    /// The peer at `address`, attached if it is new.
    pub fn peer(&mut self, address: SocketAddr) -> PeerId {
        self.engine.peers.get(&address).copied().unwrap_or_else(|| {
            let route = self.network.route(self.socket, address).unwrap();
            let peer = self.engine.admit(&route).unwrap();
            self.link.attach(peer, route);
            peer
        })
    }

    /// What the engine knows of the peer at `address`.
    pub fn partner(&mut self, address: SocketAddr) -> &mut Partner {
        let peer = self.peer(address);
        &mut self.engine.partners[peer.0 as usize]
    }

    /// Adds `bytes` to a lane, as an application's send would.
    pub fn send(&mut self, to: SocketAddr, lane: Lane, bytes: u64, now: Instant) {
        let peer = self.peer(to);
        self.engine.stream(peer, lane).wanted += bytes;
        match self.hurried.insert(peer) {
            true => self.link.send_now(peer, now, &mut self.network, &mut self.engine),
            false => self.link.wake(peer),
        }
        self.network.flush().unwrap();
    }

    /// Detaches the peer at `address`.
    pub fn close(&mut self, address: SocketAddr) {
        let peer = self.engine.peers.remove(&address).unwrap();
        self.engine.partners[peer.0 as usize] = Partner::default();
        self.link.detach(peer, false, &mut self.network);
        self.network.flush().unwrap();
    }

    /// Whether all that there was to send has been acknowledged.
    pub fn is_done(&self) -> bool {
        self.engine.partners.iter().flat_map(|it| &it.lanes).all(|it| it.acknowledged == it.wanted)
    }

    /// One poll. Says how many packets came.
    pub fn poll(&mut self, now: Instant) -> usize {
        self.hurried.clear();
        self.link.advance(now);
        let count =
            self.network.receive(now, &mut Upward(&mut self.link, &mut self.engine)).unwrap();
        self.link.transmit(&mut self.network, &mut self.engine);
        self.network.flush().unwrap();
        count
    }
}
