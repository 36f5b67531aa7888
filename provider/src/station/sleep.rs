//! Waiting. No application thread sleeps on the port: it leaves that to the keeper, which wakes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use barewire::fabric::{Count, Counter};
use rustix::event::{EventfdFlags, eventfd};

use super::{State, Station};

/// How long a wait polls before it sleeps, since waking takes longer than a short round trip.
const SPIN: Duration = Duration::from_micros(100);

/// A descriptor that is readable from when it is rung until it is silenced.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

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

/// How to wake someone.
#[derive(Clone)]
pub enum Alarm {
    Thread(Thread),
    Bell(Arc<Bell>),
}

impl Alarm {
    pub fn sound(&self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Bell(bell) => bell.ring(),
        }
    }

    /// Parks this thread until it is woken. Says whether it was too late to.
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

/// What someone waits for.
#[derive(Clone, Copy)]
pub enum Interest {
    /// A queue has an entry, or has been signalled.
    Queue(usize),
    /// A counter has another value than this.
    Counter(Counter, Count),
}

pub struct Sleeper(Interest, Alarm);

impl State {
    /// Has `alarm` sound, once, when `interest` is met.
    pub fn set_alarm(&mut self, interest: Interest, alarm: Alarm) {
        self.clear_alarm(&alarm);
        self.sleepers.push(Sleeper(interest, alarm));
        if !self.watch.has_sleepers.swap(true, SeqCst) {
            self.watch.bell.ring();
        }
    }

    pub fn clear_alarm(&mut self, alarm: &Alarm) {
        self.sleepers.retain(|it| it.1 != *alarm);
        if self.sleepers.is_empty() {
            self.watch.has_sleepers.store(false, SeqCst);
        }
    }

    pub fn is_met(&mut self, interest: Interest) -> bool {
        match interest {
            Interest::Queue(queue) => self.has_news(queue),
            Interest::Counter(counter, seen) => self.worker.count(counter) != Ok(seen),
        }
    }

    #[inline(never)]
    pub(super) fn wake_sleepers(&mut self) {
        for index in (0..self.sleepers.len()).rev() {
            if self.is_met(self.sleepers[index].0) {
                let alarm = self.sleepers[index].1.clone();
                self.clear_alarm(&alarm);
                alarm.sound();
            }
        }
    }
}

impl Station {
    /// Keeps calling `look`, which polls, until it gives `Ok` or `deadline` passes. Its `Err` says what
    /// is worth another look.
    pub fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut look: impl FnMut(&mut State) -> Result<T, Interest>,
    ) -> Option<T> {
        let (start, mut alarm) = (Instant::now(), None);
        loop {
            let now = Instant::now();
            let is_late = deadline.is_some_and(|it| now >= it);
            let found = self.with(|state| {
                alarm.take().inspect(|it| state.clear_alarm(it));
                let found = look(state);
                if let Err(interest) = found
                    && !is_late
                    && now - start >= SPIN
                {
                    state.set_alarm(
                        interest,
                        alarm.insert(Alarm::Thread(thread::current())).clone(),
                    );
                }
                found.ok()
            });
            if found.is_some() || is_late {
                return found;
            } else if alarm.is_some() {
                Alarm::sleep_until(deadline);
            }
        }
    }
}
