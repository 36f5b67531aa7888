//! One connection to a back end, and the vhost-user messages that cross it.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use barewire_drivers::virtio::Areas;
use barewire_firmware_if::virtio::Features;
use barewire_hal_core::{Iova, Region};
use barewire_port::SetupError;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use vhost::vhost_user::message::FrontendReq;
use vhost::vhost_user::{Frontend, VhostUserFrontend, VhostUserProtocolFeatures};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use zerocopy::IntoBytes;

use super::signals::Signals;

/// Where the back end is told that the arena is, both in the "guest" and in this process.
pub(super) const MEMORY_BASE: Iova = Iova(1 << 32);

const ANSWER_TIME: Duration = Duration::from_secs(5);
/// The feature bit that says that there are protocol features, and that rings start disabled.
const PROTOCOL_FEATURES: u64 = 1 << 30;
/// A packed ring's starting state: for the driver's position and for the device's, slot zero with the
/// wrap counter set.
const PACKED_BASE: u32 = 0x8000_8000;
/// The step after which a back end that does not answer may yet be using rings.
pub(super) const STARTING: &str = "taking its rings";
const MAX_VIRTQUEUES: u64 = 256;

/// The arena, as the back end is told of it.
#[derive(Clone, Copy)]
pub(super) struct Memory(VhostUserMemoryRegionInfo);

impl Memory {
    pub fn of(region: &Region) -> Option<Self> {
        Some(Self(VhostUserMemoryRegionInfo {
            guest_phys_addr: MEMORY_BASE.0,
            memory_size: region.len as u64,
            userspace_addr: MEMORY_BASE.0,
            mmap_offset: 0,
            mmap_handle: region.descriptor?,
        }))
    }
}

/// The `vhost` crate's form of this message has only 16 bits, which leave out the device's position.
fn set_vring_base(socket: &UnixStream, index: usize, base: u32) -> vhost::Result<()> {
    const VERSION: u32 = 1;
    let message = [FrontendReq::SET_VRING_BASE.into(), VERSION, 8, index as u32, base];
    let sent = rustix::io::retry_on_intr(|| {
        rustix::net::send(socket, message.as_bytes(), SendFlags::NOSIGNAL)
    });
    sent.map(drop).map_err(|errno| vhost::Error::IOError(errno.into()))
}

pub(super) struct Connection {
    socket: UnixStream,
    frontend: Frontend,
    has_protocol_features: bool,
    packed: bool,
}

impl Connection {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Without blocking, or a back end whose backlog is full would hold this call for ever.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Self::new(socket.into())
    }

    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        let frontend = Frontend::from_stream(socket.try_clone()?, MAX_VIRTQUEUES);
        Ok(Self { socket, frontend, has_protocol_features: false, packed: false })
    }

    /// Whether the back end has hung up.
    pub fn is_closed(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// Claims the back end, and reads what it offers.
    pub fn greet(&mut self) -> Result<Features, SetupError> {
        let offered = self.converse(
            "answering its first message; is another port using it?",
            |frontend, _| {
                frontend.set_owner()?;
                let offered = frontend.get_features()?;
                if offered & PROTOCOL_FEATURES == 0 {
                    return Ok(offered & !Features::MQ.bits());
                }
                let protocol = frontend.get_protocol_features()? & VhostUserProtocolFeatures::MQ;
                frontend.set_protocol_features(protocol)?;
                Ok(if protocol.is_empty() { offered & !Features::MQ.bits() } else { offered })
            },
        )?;
        self.has_protocol_features = offered & PROTOCOL_FEATURES != 0;
        Ok(Features::from_bits_truncate(offered))
    }

    /// Settles the features and shares the arena. Returns how many queue pairs may be used.
    pub fn agree(&mut self, features: Features, memory: Memory) -> Result<u16, SetupError> {
        self.packed = features.contains(Features::RING_PACKED);
        let bits = features.bits() | if self.has_protocol_features { PROTOCOL_FEATURES } else { 0 };
        self.converse("taking its features and memory", |frontend, _| {
            // Back ends differ on whether this counts pairs or rings, so assume the fewer.
            let rings =
                if features.contains(Features::MQ) { frontend.get_queue_num()? } else { 2 };
            frontend.set_features(bits)?;
            frontend.set_mem_table(&[memory.0])?;
            Ok((rings / 2) as u16)
        })
    }

    /// Starts empty rings, given with their indices.
    pub fn start(&mut self, rings: &[(usize, Areas)], signals: &Signals) -> Result<(), SetupError> {
        let (base, enable) =
            (if self.packed { PACKED_BASE } else { 0 }, self.has_protocol_features);
        self.converse(STARTING, |frontend, socket| {
            for &(index, areas) in rings {
                let addresses = VringConfigData {
                    queue_max_size: areas.size,
                    queue_size: areas.size,
                    desc_table_addr: areas.descriptors.0,
                    avail_ring_addr: areas.driver.0,
                    used_ring_addr: areas.device.0,
                    ..VringConfigData::default()
                };
                frontend.set_vring_call(index, signals.calls[index].event())?;
                frontend.set_vring_num(index, areas.size)?;
                set_vring_base(socket, index, base)?;
                frontend.set_vring_addr(index, &addresses)?;
                frontend.set_vring_kick(index, signals.kicks[index].event())?;
            }
            for &(index, _) in rings.iter().filter(|_| enable) {
                frontend.set_vring_enable(index, true)?;
            }
            // Messages are handled in order, so an answer shows that all of those were.
            frontend.get_features()?;
            // The protocol starts a ring at its first kick. VPP waits for that, having already asked
            // the driver not to kick.
            rings.iter().for_each(|&(index, _)| signals.kick(index));
            Ok(())
        })
    }

    /// Stops rings, and says whether the back end has let go of them. Its word for that is an answer to
    /// each request, or that it has hung up.
    pub fn stop(mut self, rings: &[usize]) -> bool {
        let stop = |frontend: &mut Frontend, _: &UnixStream| {
            rings.iter().try_for_each(|&index| frontend.get_vring_base(index).map(drop))
        };
        match self.converse("stopping", stop) {
            Ok(()) => true,
            Err(SetupError::Timeout(_)) => false,
            Err(_) => self.is_closed(),
        }
    }

    /// Runs `exchange` against a deadline. The `vhost` crate retries a read that times out, so a
    /// thread that lasts as long as the exchange hangs up instead.
    fn converse<T>(
        &mut self,
        step: &'static str,
        exchange: impl FnOnce(&mut Frontend, &UnixStream) -> vhost::Result<T>,
    ) -> Result<T, SetupError> {
        let socket = &self.socket;
        thread::scope(|scope| {
            let (done, waiting) = mpsc::channel::<()>();
            let watch = move || {
                let late = waiting.recv_timeout(ANSWER_TIME) == Err(RecvTimeoutError::Timeout);
                late && socket.shutdown(Shutdown::Both).is_ok()
            };
            let watchdog = thread::Builder::new().spawn_scoped(scope, watch).map_err(|error| {
                let errno = error.raw_os_error().unwrap_or(0);
                barewire_hal_core::Error::Os { step: "starting a thread", errno }
            })?;
            let outcome = exchange(&mut self.frontend, socket);
            drop(done);
            if watchdog.join().unwrap_or(false) {
                return Err(SetupError::Timeout(step));
            }
            outcome.or(Err(SetupError::Unusable(
                "the back end hung up or broke the vhost-user protocol; its log may say why",
            )))
        })
    }
}
