//! The socket of a port that listens, for a back end that is the client.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;

use super::Error;

/// Dropping it removes the socket's file.
pub(super) struct Listener {
    socket: UnixListener,
    path: PathBuf,
    /// The file's device and inode, by which a successor's file is told from it.
    file: (u64, u64),
    /// The process that made it. A forked child leaves the file alone.
    process: u32,
}

impl Listener {
    /// Listens at `path`, in place of a socket that a dead process left there.
    pub fn bind(path: &Path) -> Result<Self, Error> {
        let socket = match UnixListener::bind(path) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                remove_stale(path)?;
                UnixListener::bind(path)
            }
            outcome => outcome,
        };
        let finish = |socket: UnixListener| {
            socket.set_nonblocking(true)?;
            // The program may change directory before it closes the port.
            let path = std::path::absolute(path)?;
            Ok(Self { socket, file: identity(&path)?, path, process: std::process::id() })
        };
        socket.and_then(finish).map_err(Error::Listen)
    }

    /// The next connection that is waiting, if any.
    pub fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.socket.accept()?.0)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.process == std::process::id() && identity(&self.path).ok() == Some(self.file) {
            // The next port replaces a file that stays.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn remove_stale(path: &Path) -> Result<(), Error> {
    if !fs::symlink_metadata(path).map_err(Error::Listen)?.file_type().is_socket() {
        return Err(Error::NotSocket);
    }
    // A live listener refuses a socket of another type without being woken. A real connection would
    // make VPP drop the one that it has.
    let probe = UnixDatagram::unbound().and_then(|probe| probe.connect(path));
    match probe.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::CONNREFUSED)) => fs::remove_file(path).map_err(Error::Listen),
        Ok(()) | Err(Some(Errno::PROTOTYPE)) => Err(Error::SocketInUse),
        Err(_) => probe.map_err(Error::Listen),
    }
}
