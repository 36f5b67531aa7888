//! Forked processes, and a pipe to each.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use barewire::fabric::Address;
use barewire_tests::program::{PATIENCE, USER};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, set_parent_process_death_signal, waitpid,
};
use rustix::thread::{Uid, set_thread_uid};

pub struct Pipe(UnixStream);

impl Pipe {
    pub fn say(&self, number: u64) {
        (&self.0).write_all(&number.to_ne_bytes()).unwrap();
    }

    pub fn hear(&self) -> u64 {
        u64::from_ne_bytes(self.bytes())
    }

    pub fn say_address(&self, address: Address) {
        (&self.0).write_all(&address.to_bytes()).unwrap();
    }

    pub fn hear_address(&self) -> Address {
        Address::from_bytes(&self.bytes::<{ Address::BYTES }>()).unwrap()
    }

    fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        (&self.0).read_exact(&mut bytes).expect("the other process says something");
        bytes
    }
}

/// Dropping it kills the process with SIGKILL.
pub struct Child {
    pub pid: Pid,
    pub pipe: Pipe,
    has_ended: bool,
}

impl Child {
    pub fn fork(life: impl FnOnce(&Pipe)) -> Self {
        let (near, far) = UnixStream::pair().unwrap();
        // SAFETY: there is one thread.
        let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
            set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
            let has_failed = catch_unwind(AssertUnwindSafe(|| life(&Pipe(far)))).is_err();
            // SAFETY: it ends the process, and runs none of the parent's destructors.
            unsafe { libc::_exit(has_failed.into()) }
        };
        Self { pid, pipe: Pipe(near), has_ended: false }
    }

    /// As [`fork`](Self::fork), for an ordinary user. This process must be root's.
    pub fn unprivileged(life: impl FnOnce(&Pipe)) -> Self {
        Self::fork(|pipe| {
            set_thread_uid(Uid::from_raw(USER)).expect("the suite runs as root");
            // A change of user has cleared it.
            set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
            life(pipe);
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).unwrap();
    }

    pub fn stop(&mut self) {
        self.signal(Signal::STOP);
        assert!(self.wait().stopped());
    }

    /// Waits until it stops or ends.
    pub fn wait(&mut self) -> WaitStatus {
        let (_, status) = waitpid(Some(self.pid), WaitOptions::UNTRACED).unwrap().unwrap();
        self.has_ended = !status.stopped();
        status
    }

    #[track_caller]
    pub fn succeeds(mut self) {
        assert_eq!(self.wait().exit_status(), Some(0));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.has_ended {
            self.signal(Signal::KILL);
            while self.wait().stopped() {}
        }
    }
}
