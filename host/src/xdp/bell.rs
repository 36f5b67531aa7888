//! A socket as its queue sees it: the doorbell, and the interrupt.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use barewire_hal_core::Interrupt;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::io::{self, Errno};
use rustix::net::SendFlags;

pub(super) struct Bell {
    socket: RawFd,
    pub zero_copy: bool,
    /// Frames that the interface took and then threw away, which the kernel's statistics leave out.
    pub tx_dropped: AtomicU64,
    /// On a port with several queues: the eventfd by which the others wake this one.
    alarm: Option<OwnedFd>,
    /// An epoll of the socket and the alarm. It costs the kernel something for each frame, so it is
    /// made only for a program that asks for a descriptor.
    either: OnceLock<Option<OwnedFd>>,
}

impl Bell {
    /// `socket` must stay open until the device stops.
    pub fn new(socket: BorrowedFd<'_>, zero_copy: bool, queues: u16) -> Result<Self, Errno> {
        let alarm =
            (queues > 1).then(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        Ok(Self {
            socket: socket.as_raw_fd(),
            zero_copy,
            tx_dropped: AtomicU64::new(0),
            alarm: alarm.transpose()?,
            either: OnceLock::new(),
        })
    }

    /// Has the kernel look at the transmit ring. In copy mode, this call is what sends.
    #[inline]
    pub fn ring(&self) -> Result<(), Errno> {
        rustix::net::send(self.socket(), &[], SendFlags::DONTWAIT).map(drop)
    }

    /// Has the driver look at the fill ring. Any queue may call this, so it leaves the alarm alone.
    pub fn wake_driver(&self) {
        let _ = poll(&mut [PollFd::new(&self.socket(), PollFlags::IN)], Some(&Timespec::default()));
    }

    #[inline]
    fn socket(&self) -> BorrowedFd<'_> {
        // SAFETY: the socket stays open until the device stops, and no queue runs after that.
        unsafe { BorrowedFd::borrow_raw(self.socket) }
    }

    fn watch_both(&self, alarm: &OwnedFd) -> Result<OwnedFd, Errno> {
        let (either, data) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, epoll::EventData::new_u64(0));
        epoll::add(&either, self.socket(), data, epoll::EventFlags::IN)?;
        epoll::add(&either, alarm, data, epoll::EventFlags::IN)?;
        Ok(either)
    }
}

/// The socket is readable while its receive ring holds a frame. A poll also wakes the driver.
impl Interrupt for Bell {
    fn wait(&self, timeout: Duration) {
        let (timeout, socket) = (Timespec::try_from(timeout).ok(), self.socket());
        let socket = PollFd::new(&socket, PollFlags::IN);
        // Whatever ended the wait, the caller looks at the ring.
        let Some(alarm) = &self.alarm else {
            let _ = poll(&mut [socket], timeout.as_ref());
            return;
        };
        let mut both = [socket, PollFd::new(alarm, PollFlags::IN)];
        if poll(&mut both, timeout.as_ref()).is_ok() && !both[1].revents().is_empty() {
            let _ = io::read(alarm, &mut [0; 8]);
        }
    }

    fn raise(&self) {
        // This fails only if the count is full, and then the alarm is raised.
        self.alarm.iter().for_each(|alarm| _ = io::write(alarm, &1u64.to_ne_bytes()));
    }

    fn descriptor(&self) -> Option<i32> {
        let Some(alarm) = &self.alarm else { return Some(self.socket) };
        self.either.get_or_init(|| self.watch_both(alarm).ok()).as_ref().map(AsRawFd::as_raw_fd)
    }
}
