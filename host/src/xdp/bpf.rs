//! The commands of bpf(2) that a port needs. Each structure is the start of `union bpf_attr`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;

use super::assembler::Instruction;
use super::checked;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const PROGRAM_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const LINK_UPDATE: u32 = 29;
const LINK_DETACH: u32 = 34;

const ARRAY: u32 = 2;
const MAPPABLE: u32 = 1 << 10;
const MAP_OF_SOCKETS: u32 = 17;
const PROGRAM_OF_XDP: u32 = 6;
const ATTACH_TO_XDP: u32 = 37;
/// The program may be given a frame that spans several buffers (Linux 5.18).
const HAS_FRAGMENTS: u32 = 1 << 5;

/// Where a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// In the kernel's stack, once it has made a socket buffer. Any interface allows this.
    Generic = 1 << 1,
    /// In the NIC's driver.
    Native = 1 << 2,
}

/// A map from each queue's number to its socket.
pub(super) fn create_socket_map(queues: u16) -> Result<OwnedFd, Errno> {
    // SAFETY: the type, the sizes of a key and a value, and the count. It gives a descriptor.
    unsafe { create(MAP_CREATE, &[MAP_OF_SOCKETS, 4, 4, queues.into()]) }
}

/// A number that a program adds to. It is mapped, so that reading it needs no privilege.
pub(super) struct Counter {
    map: OwnedFd,
    memory: MmapRaw,
}

impl Counter {
    pub fn new() -> Result<Self, Errno> {
        // SAFETY: the type, the sizes of a key and a value, the count and flags. It gives a descriptor.
        let map = unsafe { create(MAP_CREATE, &[ARRAY, 4, 8, 1, MAPPABLE]) }?;
        let memory = MmapOptions::new().len(size_of::<u64>()).map_raw(&map);
        let memory =
            memory.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))?;
        Ok(Self { map, memory })
    }

    pub fn get(&self) -> u64 {
        // SAFETY: the value starts the mapped page, and the program changes it only atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().cast()) }.load(Ordering::Relaxed)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

pub(super) fn insert_socket(
    map: BorrowedFd<'_>,
    queue: u32,
    socket: BorrowedFd<'_>,
) -> Result<(), Errno> {
    #[repr(C)]
    struct Update {
        map: [u32; 2],
        key: u64,
        value: u64,
    }
    let socket = number(socket);
    let update = Update { map: [number(map), 0], key: address(&queue), value: address(&socket) };
    // SAFETY: the key and the value are four bytes each, as the map was told.
    unsafe { call(MAP_UPDATE, &update) }.map(drop)
}

pub(super) fn load(code: &[Instruction]) -> Result<OwnedFd, Errno> {
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        code: u64,
        license: u64,
        log_and_version: [u32; 5],
        flags: u32,
        name: [u8; 16],
        offload_interface: u32,
        attach_kind: u32,
    }
    let load = |flags| {
        let load = Load {
            kind: PROGRAM_OF_XDP,
            count: code.len() as u32,
            code: address(code),
            license: address(c"MIT OR Apache-2.0"),
            log_and_version: [0; 5],
            flags,
            name: *b"barewire\0\0\0\0\0\0\0\0",
            offload_interface: 0,
            attach_kind: ATTACH_TO_XDP,
        };
        // SAFETY: the kernel only reads the code and the string. It gives a descriptor.
        unsafe { create(PROGRAM_LOAD, &load) }
    };
    // Without the flag, drivers refuse a program on an interface with a large MTU.
    load(HAS_FRAGMENTS).or_else(|errno| if errno == Errno::INVAL { load(0) } else { Err(errno) })
}

/// Attaches `program` for as long as the link that this returns is open.
pub(super) fn link(program: BorrowedFd<'_>, interface: u32, mode: Mode) -> Result<OwnedFd, Errno> {
    // SAFETY: it takes these four numbers, and gives a descriptor.
    unsafe { create(LINK_CREATE, &[number(program), interface, ATTACH_TO_XDP, mode as u32]) }
}

/// Swaps a link's program, between one frame and the next.
pub(super) fn relink(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> Result<(), Errno> {
    // SAFETY: it takes these two numbers.
    unsafe { call(LINK_UPDATE, &[number(link), number(program)]) }.map(drop)
}

/// Detaches a link's program, even if a forked child has the link open.
pub(super) fn unlink(link: BorrowedFd<'_>) -> Result<(), Errno> {
    // SAFETY: it takes this number.
    unsafe { call(LINK_DETACH, &number(link)) }.map(drop)
}

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// # Safety
///
/// As for [`call`], and the command must return a new descriptor.
unsafe fn create<T>(command: u32, attributes: &T) -> Result<OwnedFd, Errno> {
    // SAFETY: the caller's promise.
    unsafe { call(command, attributes).map(|it| OwnedFd::from_raw_fd(it as i32)) }
}

/// # Safety
///
/// The command must write to no memory, and each address in `attributes` must be what it expects.
unsafe fn call<T>(command: u32, attributes: &T) -> Result<i64, Errno> {
    let attributes = std::ptr::from_ref(attributes);
    // SAFETY: the caller's promise. The kernel takes the fields that are left out as zero.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) })
}
