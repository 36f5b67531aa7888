//! The progress thread. It polls a station while the application is computing or asleep, so that
//! what was posted leaves, what was lost is sent again, and peers get their answers.
//!
//! While the application polls, the keeper only reads a count once an interval, and takes no lock.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, process, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Station;
use super::sleep::Bell;
use crate::status::guard_or;

/// What a station and its keeper share outside the lock.
pub struct Watch {
    /// How many times the application has polled. It is written under the lock.
    polls: AtomicU64,
    /// How long the application must go without polling before the keeper steps in.
    interval: Duration,
    pub has_sleepers: AtomicBool,
    /// The keeper is polling, and has left the lock's gate shut so as to be told of the next call.
    is_on_duty: AtomicBool,
    is_dismissed: AtomicBool,
    pub bell: Bell,
}

impl Watch {
    pub fn new(interval: Duration) -> io::Result<Self> {
        let (polls, has_sleepers, is_on_duty, is_dismissed) = Default::default();
        Ok(Self { polls, interval, has_sleepers, is_on_duty, is_dismissed, bell: Bell::new()? })
    }

    #[inline(always)]
    pub fn count_poll(&self) {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Tells a keeper that is on duty that the application is back.
    pub fn relieve(&self) {
        if self.is_on_duty.load(Relaxed) {
            self.is_on_duty.store(false, SeqCst);
            self.bell.ring();
        }
    }

    /// Sleeps until the bell rings, `port` is readable or `timeout` passes. Says whether it rang.
    fn sleep(&self, port: Option<BorrowedFd<'_>>, timeout: Duration) -> bool {
        let bell = self.bell.as_fd();
        let mut both =
            [bell, port.unwrap_or(bell)].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        let _ = poll(&mut both, Timespec::try_from(timeout).ok().as_ref());
        !both[0].revents().is_empty() && self.bell.silence()
    }
}

/// A station and its thread, which ends when this is dropped.
pub struct Keeper {
    station: Arc<Station>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Keeper {
    pub fn start(station: Station) -> io::Result<Self> {
        let station = Arc::new(station);
        let kept = station.clone();
        let builder = thread::Builder::new().name("barewire".into());
        let thread = without_signals(|| builder.spawn(move || guard_or((), || keep(&kept))))?;
        Ok(Self { station, thread: Some(thread), process: process::id() })
    }

    /// Whether it came to this process through a fork, and so has no thread.
    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }
}

impl Deref for Keeper {
    type Target = Station;

    #[inline(always)]
    fn deref(&self) -> &Station {
        &self.station
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.watch.is_dismissed.store(true, SeqCst);
        self.watch.bell.ring();
        self.thread.take().map(JoinHandle::join);
    }
}

fn keep(station: &Station) {
    let watch = &station.watch;
    while !watch.is_dismissed.load(SeqCst) {
        if !watch.has_sleepers.load(SeqCst) {
            let polls = watch.polls.load(Relaxed);
            if watch.sleep(None, watch.interval) || watch.polls.load(Relaxed) != polls {
                continue;
            }
        }
        serve(station);
    }
}

/// Polls, and sleeps in between, until the application is back.
fn serve(station: &Station) {
    let watch = &station.watch;
    loop {
        let mut state = station.state.visit();
        watch.is_on_duty.store(true, SeqCst);
        let nap = state.stand_in();
        drop(state);
        watch.sleep(station.descriptor.as_ref().map(AsFd::as_fd), nap);
        if !watch.is_on_duty.load(SeqCst) || watch.is_dismissed.load(SeqCst) {
            return;
        }
    }
}

/// A thread that `start` starts takes none of the application's signals.
pub(super) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read, and this thread's mask is put back.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        started
    }
}
