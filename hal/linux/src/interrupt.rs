use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use barewire_hal_core::Interrupt;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::Error;

/// An interrupt that arrives on an eventfd, from VFIO or from a vhost-user back end.
#[derive(Debug)]
pub struct EventInterrupt(EventFd);

impl EventInterrupt {
    /// An interrupt that is not raised.
    pub fn new() -> Result<Self, Error> {
        EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK).map(Self).map_err(Error::os("making an eventfd"))
    }

    /// The eventfd. Writing to it raises the interrupt.
    pub fn event(&self) -> &EventFd {
        &self.0
    }

    /// Sleeps for at most `timeout` until the interrupt is raised, and leaves it raised.
    pub(crate) fn raised_within(&self, timeout: Duration) -> bool {
        // SAFETY: `self` keeps the descriptor open.
        let event = unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) };
        let timeout = Timespec::try_from(timeout).ok();
        poll(&mut [PollFd::new(&event, PollFlags::IN)], timeout.as_ref()) == Ok(1)
    }
}

impl Interrupt for EventInterrupt {
    fn wait(&self, timeout: Duration) {
        if self.raised_within(timeout) {
            // This fails only if another thread took the signal first.
            let _ = self.0.read();
        }
    }

    fn raise(&self) {
        // This fails only if the count is full, and then the signal is raised.
        let _ = self.0.write(1);
    }

    fn descriptor(&self) -> Option<i32> {
        Some(self.0.as_raw_fd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_stays_raised_until_a_wait_takes_it() {
        let interrupt = EventInterrupt::new().unwrap();
        interrupt.event().write(2).unwrap();
        assert!(interrupt.raised_within(Duration::ZERO));
        interrupt.wait(Duration::MAX);
        assert!(!interrupt.raised_within(Duration::from_millis(1)));
    }
}
