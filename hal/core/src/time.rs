use core::ops::{Add, Sub};
use core::time::Duration;

/// A reading of a [`Clock`]: nanoseconds since a start that the clock chose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Monotonic time.
pub trait Clock: Sync {
    /// The time now. Polls call this, so it should make no system call.
    fn now(&self) -> Instant;

    /// Waits at least `span`. Only the control path pauses.
    fn pause(&self, span: Duration) {
        let end = self.now() + span;
        while self.now() < end {
            core::hint::spin_loop();
        }
    }
}

#[doc(hidden)]
impl dyn Clock + '_ {
    /// Asks `check` until it has an answer or `limit` has passed, pausing a little longer each time.
    ///
    /// The last check comes after the deadline, so being descheduled cannot fake a time-out.
    pub fn wait_for<T>(&self, limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = self.now() + limit;
        let mut pause = Duration::from_micros(2);
        loop {
            let late = self.now() >= deadline;
            match check() {
                None if !late => self.pause(pause),
                answer => return answer,
            }
            pause = (pause * 2).min(Duration::from_millis(1));
        }
    }
}

/// A signal from a device that a thread can sleep on. It stays raised until a wait takes it.
pub trait Interrupt: Sync {
    /// Sleeps until the signal is raised or `timeout` passes. It may return early.
    fn wait(&self, timeout: Duration);

    /// Raises the signal from software, which is how one queue of a port wakes another. Where this
    /// does nothing, a worker that is handed a frame in its sleep finds it at its next timer.
    fn raise(&self) {}

    /// A file descriptor that is readable while the signal is raised, where there are such things.
    fn descriptor(&self) -> Option<i32> {
        None
    }
}

/// Simulated hardware, which has no processor of its own and runs when it is polled.
pub trait Simulator: Sync {
    /// Lets a moment pass, and the devices do what has fallen due.
    fn step(&self);
}
