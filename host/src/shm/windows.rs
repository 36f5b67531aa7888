//! Regions that a peer may map, and those of peers that we have mapped.
//!
//! Each is a memfd: the region's bytes, and then a line whose first word says that it has been closed.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use barewire_buffers::{RawBuffer, Source, UserBuffer};
use barewire_transport::link::PeerId;
use barewire_transport::shm::Rights;

use super::UnixConnector;
use super::line::Notice;
use super::memory::Pages;

const TRAILER: usize = 64;

fn whole(len: usize) -> Option<usize> {
    len.checked_next_multiple_of(TRAILER)?.checked_add(TRAILER)
}

/// A mapping of a region, by its owner or by a peer.
pub struct Window {
    memory: Pages,
    len: usize,
    rights: Rights,
}

impl Window {
    /// Makes `len` zeros, all of which are backed, and the descriptor that peers are to get.
    pub fn create(len: usize, rights: Rights) -> Option<(Self, OwnedFd)> {
        let (memory, file) = Pages::create("barewire-window", whole(len)?, rights.write)?;
        rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, whole(len)? as u64)
            .ok()?;
        Some((Self { memory, len, rights }, file))
    }

    /// Its bytes.
    ///
    /// # Safety
    ///
    /// They are not used once it has been dropped, nor written if it is a peer's that may not be.
    pub unsafe fn bytes(&self) -> RawBuffer {
        // SAFETY: the caller's promise, and no reference to them is ever formed.
        unsafe { RawBuffer::new(self.memory.bytes().cast().as_ptr(), self.len) }
    }

    fn is_closed(&self) -> &AtomicU32 {
        let bytes = self.memory.bytes();
        // SAFETY: the trailer is aligned, and mapped for as long as `self` lasts.
        unsafe { bytes.cast::<u8>().add(bytes.len() - TRAILER).cast().as_ref() }
    }

    #[inline]
    pub(super) fn lend(&mut self) -> Option<(UserBuffer<'_>, Rights)> {
        // SAFETY: the user buffer borrows `self`, and is read-only if the mapping is.
        let buffer = unsafe { self.bytes() }.lend();
        let buffer = if self.rights.write { buffer } else { buffer.read_only()? };
        (self.is_closed().load(Relaxed) == 0).then_some((buffer, self.rights))
    }
}

/// How it stands with a window that we have asked a peer for.
pub enum Import {
    /// It has yet to answer.
    Asked,
    /// It has no such window.
    Denied,
    /// We could not map it.
    Failed,
    /// It is ready.
    Mapped(Window),
}

impl UnixConnector {
    /// Gives `window` to any peer that asks for `key`.
    pub fn export(&mut self, key: u64, window: Window, file: OwnedFd) {
        self.exports.insert(key, (window, file));
    }

    /// Unmaps the window that has `key`, if there is one, and tells peers to stop using it.
    pub fn withdraw(&mut self, key: u64) {
        if let Some((window, _)) = self.exports.remove(&key) {
            window.is_closed().store(1, Relaxed);
        }
    }

    /// Asks `peer` for the window that has `key`. Says no if that cannot be done now.
    pub fn ask(&mut self, peer: PeerId, key: u64) -> bool {
        let question = Notice { key: key.into(), ..Notice::new(Notice::ASK) };
        let is_sent = self.line(peer).is_some_and(|line| line.send(&question, None).is_ok());
        is_sent.then(|| self.imports.insert((peer, key), Import::Asked)).is_some()
    }

    /// What has come of that, unless the peer has been lost since.
    pub fn import(&self, peer: PeerId, key: u64) -> Option<&Import> {
        self.imports.get(&(peer, key))
    }

    /// Forgets a peer's window.
    pub fn unmap(&mut self, peer: PeerId, key: u64) {
        self.imports.remove(&(peer, key));
    }

    pub(super) fn answer(&self, peer: PeerId, question: &Notice) {
        let mut answer = Notice { key: question.key, ..Notice::new(Notice::WINDOW) };
        let file = self.exports.get(&question.key.get()).map(|(window, file)| {
            answer.len = (window.len as u64).into();
            answer.detail = u8::from(window.rights.read) | u8::from(window.rights.write) << 1;
            file.as_fd()
        });
        // A peer that does not read its line has only itself to blame.
        let _ = self.line(peer).map(|line| line.send(&answer, file));
    }

    pub(super) fn take_answer(&mut self, peer: PeerId, answer: &Notice, file: Option<OwnedFd>) {
        let rights = Rights { read: answer.detail & 1 != 0, write: answer.detail & 2 != 0 };
        let map = || {
            let len = answer.len.get().try_into().ok()?;
            Some(Window { memory: Pages::map(&file?, whole(len)?, rights.write)?, len, rights })
        };
        if let Some(import @ Import::Asked) = self.imports.get_mut(&(peer, answer.key.get())) {
            *import = if answer.detail == 0 {
                Import::Denied
            } else {
                map().map_or(Import::Failed, Import::Mapped)
            };
        }
    }
}
