//! The wait object of a queue or a counter.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use barewire_progress::{Alarm, Bell};
use libc::{EINVAL, ENODATA, ENOSYS};

use crate::abi::*;
use crate::c::{Out, given};
use crate::status::{Errno, Result};

pub struct Wait {
    kind: c_int,
    bell: Option<Arc<Bell>>,
}

impl Wait {
    pub fn new(kind: c_int) -> Result<Self> {
        match kind {
            FI_WAIT_NONE | FI_WAIT_YIELD => Ok(Self { kind, bell: None }),
            FI_WAIT_UNSPEC | FI_WAIT_FD => {
                Ok(Self { kind: FI_WAIT_FD, bell: Some(Bell::new()?.into()) })
            }
            _ => Err(refusal!(ENOSYS, "wait object {kind} is not FI_WAIT_FD or FI_WAIT_YIELD")),
        }
    }

    /// Refuses a wait if there is no wait object.
    pub fn check(&self) -> Result {
        require!(self.kind != FI_WAIT_NONE, ENOSYS, "it was opened with FI_WAIT_NONE");
        Ok(())
    }

    /// What makes the descriptor readable, if there is one.
    pub fn alarm(&self) -> Option<Alarm> {
        self.bell.clone().map(Alarm::Bell)
    }

    /// As [`alarm`](Self::alarm), for `fi_trywait`: the descriptor is not readable until that sounds.
    pub fn reset(&self) -> Result<Alarm> {
        self.bell.as_ref().map(|it| it.silence());
        self.alarm()
            .ok_or_else(|| refusal!(EINVAL, "it has no descriptor; open it with FI_WAIT_FD"))
    }

    pub fn control(&self, command: c_int, answer: Out<c_int>) -> Result {
        let value = match command {
            FI_GETWAIT => self.bell.as_ref().ok_or(Errno(ENODATA))?.as_fd().as_raw_fd(),
            FI_GETWAITOBJ => self.kind,
            _ => return Err(refusal!(ENOSYS, "command {command} is not supported")),
        };
        given(answer)?.write(value);
        Ok(())
    }
}
