//! What a library's threads owe to the process that they are in.

use std::mem::MaybeUninit;
use std::ptr;

/// A thread that `start` starts takes none of the application's signals.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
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

/// Has `handler` run when the process returns from `main` or calls `exit`, while its threads still run.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it only stores the pointer. The C library runs the handler before it unloads this code.
    unsafe { libc::atexit(handler) };
}

/// The kernel's number for this thread.
pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get().cast_unsigned()
}

/// Whether this process still has the thread whose [number](thread_id) is `id`.
pub fn is_thread_alive(id: u32) -> bool {
    // SAFETY: it takes no pointer, and signal 0 is only checked, never sent.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) == 0 }
}
