//! The progress thread. It polls a station while the application is computing or asleep, so that
//! what was posted leaves, what was lost is sent again, and peers get their answers.
//!
//! While the application polls, the keeper only reads a count once an interval, and takes no lock.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Once, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, process};

use barewire_hal_linux::{at_exit, without_signals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::sleep::Bell;
use super::{Station, hold};
use crate::status::guard_or;

/// How long an exit waits for a keeper to get its station's lock.
const FLUSH_STARTS_IN: Duration = Duration::from_secs(1);

/// Every keeper, with the process that started it.
static RUNNING: Mutex<Vec<(u32, Weak<Watch>)>> = Mutex::new(Vec::new());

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
    /// The process is exiting, and the keeper is to deliver injects, or is doing so.
    is_flush_due: AtomicBool,
    is_flushing: AtomicBool,
    pub bell: Bell,
}

impl Watch {
    pub fn new(interval: Duration) -> io::Result<Self> {
        let (polls, has_sleepers, is_on_duty, is_dismissed, is_flush_due, is_flushing) =
            Default::default();
        Ok(Self {
            polls,
            interval,
            has_sleepers,
            is_on_duty,
            is_dismissed,
            is_flush_due,
            is_flushing,
            bell: Bell::new()?,
        })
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
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| at_exit(flush_all));
        let mut running = hold(&RUNNING);
        running.retain(|it| it.1.strong_count() > 0);
        running.push((process::id(), Arc::downgrade(&station.watch)));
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
        if watch.is_flush_due.load(SeqCst) {
            let mut state = station.state.visit();
            watch.is_flushing.store(true, SeqCst);
            watch.is_flush_due.store(false, SeqCst);
            guard_or((), || state.worker.deliver_before_exit());
            watch.is_flushing.store(false, SeqCst);
        }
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
        let is_called_away = watch.is_dismissed.load(SeqCst) || watch.is_flush_due.load(SeqCst);
        if is_called_away || !watch.is_on_duty.load(SeqCst) {
            return;
        }
    }
}

/// Has each keeper deliver what the application takes for sent. The exiting thread takes no station's
/// lock, since a signal may have come while it held one.
extern "C" fn flush_all() {
    let Ok(running) = RUNNING.try_lock() else { return };
    let ours = running.iter().filter(|it| it.0 == process::id());
    let watches: Vec<_> = ours.filter_map(|it| it.1.upgrade()).collect();
    drop(running);
    for watch in &watches {
        watch.is_flush_due.store(true, SeqCst);
        watch.bell.ring();
    }
    let deadline = Instant::now() + FLUSH_STARTS_IN;
    for watch in &watches {
        let is_due = || watch.is_flush_due.load(SeqCst) && !watch.is_dismissed.load(SeqCst);
        while (is_due() && Instant::now() < deadline) || watch.is_flushing.load(SeqCst) {
            thread::sleep(Duration::from_micros(200));
        }
    }
}
