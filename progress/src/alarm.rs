//! Ways to wake a waiter.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

/// A descriptor that is readable from when it is rung until it is silenced.
pub struct Bell(OwnedFd);

impl Bell {
    /// A silent one.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes it readable.
    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Says whether it was ringing.
    pub fn silence(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// How to wake one waiter.
#[derive(Clone)]
pub enum Alarm {
    /// Unpark its thread.
    Thread(Thread),
    /// Make its descriptor readable.
    Bell(Arc<Bell>),
}

impl Alarm {
    /// One that ends a [sleep](Self::sleep_until) of the calling thread.
    pub fn this_thread() -> Self {
        Self::Thread(thread::current())
    }

    /// Wakes the waiter.
    pub fn sound(&self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Bell(bell) => bell.ring(),
        }
    }

    /// Parks this thread until it is woken. Says whether `deadline` had passed already.
    pub fn sleep_until(deadline: Option<Instant>) -> bool {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        left.map_or_else(thread::park, thread::park_timeout);
        left == Some(Duration::ZERO)
    }
}

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Thread(a), Self::Thread(b)) => a.id() == b.id(),
            (Self::Bell(a), Self::Bell(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}
