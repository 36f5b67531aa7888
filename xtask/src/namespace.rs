//! Network namespaces. They have no names, so none outlives xtask.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

pub struct Namespace(File);

/// While this lives, the thread and what it starts are in another namespace.
pub struct Visit {
    home: Namespace,
}

impl Namespace {
    fn current() -> Result<Self> {
        Ok(Self(File::open("/proc/thread-self/ns/net")?))
    }

    /// Makes one, and leaves this thread where it is.
    pub fn new() -> Result<Self> {
        let _visit = Visit { home: Self::current()? };
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.context("making a network namespace")?;
        Self::current()
    }

    pub fn enter(&self) -> Result<Visit> {
        let home = Self::current()?;
        self.join().map(|()| Visit { home })
    }

    fn join(&self) -> Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// What `ip` knows it by.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let _ = self.home.join();
    }
}
