//! Sharing a named address vector within a host.
//!
//! The entries are in a memfd, which the writer hands to each reader that calls its abstract Unix socket.
//! Neither has a file, so nothing outlives a writer that is killed.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use barewire_hal_linux::without_signals;
use libc::{EACCES, EBUSY, ENOENT};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, recvmsg, sendmsg, shutdown,
};
use rustix::process::geteuid;

use crate::status::{Errno, Result};

/// How long a reader waits for a writer that is stopped.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Room for a control message with one descriptor.
const CONTROL: usize = rustix::cmsg_space!(ScmRights(1));

/// The thread that answers readers. It ends when this is dropped.
pub struct Publisher {
    listener: Arc<UnixListener>,
    thread: Option<JoinHandle<()>>,
}

impl Publisher {
    /// Takes `name`, and gives the empty file that readers of it will get.
    pub fn start(name: &str) -> Result<(File, Self)> {
        let listener =
            UnixListener::bind_addr(&address_of(name)?).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => {
                    refusal!(EBUSY, "{name:?} has a writer; open it with FI_READ")
                }
                _ => error.into(),
            })?;
        let file = memfd_create("barewire-av", MemfdFlags::CLOEXEC).map_err(io::Error::from)?;
        let (listener, file) = (Arc::new(listener), File::from(file));
        let (served, calls) = (file.try_clone()?, listener.clone());
        let builder = thread::Builder::new().name("barewire-av".into());
        let thread = without_signals(|| builder.spawn(move || serve(&calls, &served)))?;
        Ok((file, Self { listener, thread: Some(thread) }))
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let _ = shutdown(&self.listener, Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}

fn serve(listener: &UnixListener, file: &File) {
    loop {
        match listener.accept() {
            Ok((reader, _)) if is_our_users(&reader) => {
                let (mut room, files) = ([MaybeUninit::uninit(); CONTROL], [file.as_fd()]);
                let mut control = SendAncillaryBuffer::new(&mut room);
                control.push(SendAncillaryMessage::ScmRights(&files));
                let _ = sendmsg(reader, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
            }
            Ok(_) => {}
            Err(_) if is_shut_down(listener) => return,
            // The process has no descriptor to spare.
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn is_shut_down(listener: &UnixListener) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(listener, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

/// The file of the writer that has `name`.
pub fn subscribe(name: &str) -> Result<File> {
    let absent = || refusal!(ENOENT, "no process has the address vector {name:?} open for writing");
    let writer =
        UnixStream::connect_addr(&address_of(name)?).map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused => absent(),
            _ => Errno::from(error),
        })?;
    require!(is_our_users(&writer), EACCES, "the address vector {name:?} is another user's");
    writer.set_read_timeout(Some(TIMEOUT))?;
    let mut room = [MaybeUninit::uninit(); CONTROL];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let receive = || {
        recvmsg(&writer, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    };
    if let Err(rustix::io::Errno::AGAIN) = rustix::io::retry_on_intr(receive) {
        return Err(refusal!(
            libc::ETIMEDOUT,
            "the writer of {name:?} did not answer in {TIMEOUT:?}"
        ));
    }
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.map(File::from).ok_or_else(absent)
}

/// A socket's name has at most 107 bytes, so it holds the hash of `name`.
fn address_of(name: &str) -> io::Result<SocketAddr> {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    SocketAddr::from_abstract_name(format!(
        "barewire-av/{}/{:016x}",
        geteuid().as_raw(),
        hasher.finish()
    ))
}

/// Whether the kernel vouches that the far end is our own user's.
fn is_our_users(stream: &UnixStream) -> bool {
    // rustix's form of this cannot hold the pid of a process in another namespace, which is 0.
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let (fd, mut len) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the pointer and the length are those of `peer`.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    status == 0 && peer.uid == geteuid().as_raw()
}
