//! A production worker on the simulated network, run as a program that sleeps would run it.
//!
//! It is polled only when a packet has come or its own sleep has run out. So a worker that sleeps
//! through a timer hangs here, as it would on a real port.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use barewire::fabric::{Worker, WorkerPlan};
use barewire::{Counters, DropReason, Fault};
use barewire_hal_core::{Clock, Instant};
use barewire_net::datagram::{
    Datagram, IcmpError, Network, OpenError, Receiver, Route, SendError, Socket, Traffic,
    Unroutable, Verdict,
};

use super::net::{Host, Net};
use crate::allocator::Counting;

/// How long a packet that found the transmit ring full waits for another try.
const RING_RETRY: Duration = Duration::from_micros(5);
/// No poll of a worker has reason to send more packets than this.
const MAX_PACKETS_A_POLL: u64 = 1024;
/// Nor does any that is left alone stay busy for more polls than this.
const MAX_BUSY_POLLS: usize = 10_000;

/// A worker and its machine. Dropping it kills it: nothing more is sent.
pub struct Process<'m> {
    /// It is dropped first.
    pub life: Life,
    /// The worker.
    pub worker: Worker<'m>,
}

/// What keeps a process alive.
pub struct Life {
    net: Net,
    ip: IpAddr,
    kernel: Arc<Kernel>,
}

/// What a process and its network tell each other.
#[derive(Default)]
struct Kernel {
    wakes_at: AtomicU64,
    is_killed: AtomicBool,
    /// It is in [`Process::run`], so its sleeps are noted instead of slept.
    is_scheduled: AtomicBool,
    /// Allocations that the simulated network made, which are not the worker's.
    allocations: AtomicU64,
}

impl Process<'_> {
    /// Starts one on the machine `ip`. `seed` is all its randomness.
    pub fn start(net: &Net, ip: IpAddr, mtu: u16, plan: &WorkerPlan, seed: u128) -> Self {
        let kernel = Arc::<Kernel>::default();
        let network = Watched { host: net.host(ip, mtu), net: net.clone(), kernel: kernel.clone() };
        let worker = plan.simulate(network, seed).expect("a valid plan");
        Self { life: Life { net: net.clone(), ip, kernel }, worker }
    }

    /// When it would wake from its sleep, if nothing more arrived.
    pub fn wakes_at(&self) -> Option<Instant> {
        let Life { net, ip, kernel } = &self.life;
        let due =
            if net.has_arrivals(*ip) { net.now() } else { Instant(kernel.wakes_at.load(Relaxed)) };
        (due.0 != u64::MAX).then_some(due)
    }

    /// Polls until the worker goes to sleep, checking that each poll is bounded. If the program has
    /// the [`Counting`] allocator, this also checks that the worker does not allocate.
    pub fn run(&mut self) {
        let Life { ip, kernel, .. } = &self.life;
        kernel.is_scheduled.store(true, Relaxed);
        for _ in 0..MAX_BUSY_POLLS {
            let (sent, mut work) = (self.worker.port_counters().tx_packets, 0);
            kernel.allocations.store(0, Relaxed);
            let allocations = Counting::during(|| work = self.worker.wait(Duration::MAX).unwrap());
            assert_eq!(allocations, kernel.allocations.load(Relaxed), "a poll allocated");
            let sent = self.worker.port_counters().tx_packets - sent;
            assert!(sent <= MAX_PACKETS_A_POLL, "one poll sent {sent} packets");
            if work == 0 {
                return kernel.is_scheduled.store(false, Relaxed);
            }
        }
        panic!("the worker on {ip} never stops being busy");
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.kernel.is_killed.store(true, Relaxed);
    }
}

/// A host that can be killed, and whose allocations are told from its worker's.
struct Watched {
    host: Host,
    net: Net,
    kernel: Arc<Kernel>,
}

/// Runs `work`, and adds its allocations to `count`.
fn counted<T>(count: &mut u64, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    *count += Counting::during(|| outcome = Some(work()));
    outcome.expect("the work was run")
}

impl Watched {
    /// Calls the host, which may allocate. It calls the worker back, which may not, under the count
    /// that `call` is given.
    fn call<T>(&mut self, call: impl FnOnce(&mut Host, &mut u64) -> T) -> T {
        let (mut all, mut workers) = (0, 0);
        let outcome = counted(&mut all, || call(&mut self.host, &mut workers));
        self.kernel.allocations.fetch_add(all - workers, Relaxed);
        outcome
    }

    fn alive(&mut self) -> Result<&mut Self, Fault> {
        if self.kernel.is_killed.load(Relaxed) { Err(Fault::Gone) } else { Ok(self) }
    }
}

struct CountedReceiver<'a, R>(&'a mut R, &'a mut u64);

impl<R: Receiver> Receiver for CountedReceiver<'_, R> {
    fn datagram(&mut self, datagram: Datagram<'_>) -> Verdict {
        counted(self.1, || self.0.datagram(datagram))
    }

    fn icmp_error(&mut self, route: Route, why: IcmpError, quote: &[u8]) {
        counted(self.1, || self.0.icmp_error(route, why, quote));
    }
}

impl Network for Watched {
    fn now(&self) -> Instant {
        self.host.now()
    }

    fn open(&mut self, service: u16, traffic: Traffic) -> Result<Socket, OpenError> {
        self.host.open(service, traffic)
    }

    fn close(&mut self, socket: Socket) {
        self.host.close(socket);
    }

    fn address(&self, socket: Socket) -> SocketAddr {
        self.host.address(socket)
    }

    fn max_payload(&self) -> usize {
        self.host.max_payload()
    }

    fn backlog(&self) -> usize {
        self.host.backlog()
    }

    fn route(&self, socket: Socket, to: SocketAddr) -> Result<Route, Unroutable> {
        self.host.route(socket, to)
    }

    fn send(
        &mut self,
        route: &mut Route,
        room: usize,
        write: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Result<(), SendError> {
        let alive = self.alive().map_err(|_| SendError::Full)?;
        alive.call(|host, count| host.send(route, room, |bytes| counted(count, || write(bytes))))
    }

    fn flush(&mut self) -> Result<(), Fault> {
        self.alive()?.call(|host, _| host.flush())
    }

    fn receive(&mut self, now: Instant, receiver: &mut impl Receiver) -> Result<usize, Fault> {
        self.alive()?.call(|host, count| host.receive(now, &mut CountedReceiver(receiver, count)))
    }

    fn is_drained(&mut self) -> Result<bool, Fault> {
        self.alive()?.call(|host, _| host.is_drained())
    }

    fn wait(&mut self, timeout: Duration) -> Result<(), Fault> {
        if !self.kernel.is_scheduled.load(Relaxed) {
            return self.alive()?.host.wait(timeout);
        }
        let timeout = if self.is_drained()? { timeout } else { timeout.min(RING_RETRY) };
        self.kernel.wakes_at.store((self.net.now() + timeout).0, Relaxed);
        Ok(())
    }

    fn counters(&self) -> &Counters {
        self.host.counters()
    }

    fn count_drop(&mut self, reason: DropReason) {
        self.host.count_drop(reason);
    }
}
