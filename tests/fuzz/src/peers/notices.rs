//! The notices that set up shared memory, and the files that come with them.
//!
//! The input plays a peer, on sockets of its own: it calls, takes calls, and says anything with any
//! kind of file. `host/src/shm/line.rs` has the layout.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use barewire::fabric::{Access, Address, Worker};
use barewire_tests::resident;
use barewire_transport::admission::JobKey;
use barewire_transport::shm::{MEMORY, VERSION};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};

use super::party::{self, JOB_KEY, Party};
use super::shm::{fresh_ip, leave, open, poll};
use crate::input::{Input, random_scripts};

const WORKER: u16 = 1;
const LIAR: u16 = 2;
const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const ASK: u8 = 5;
const WINDOW: u8 = 6;
/// The file of a window has a line more than the window.
const WINDOW_LEN: u64 = 8192;

fn socket(ip: IpAddr, service: u16) -> (OwnedFd, SocketAddrUnix) {
    let name = format!("barewire/{}", SocketAddr::new(ip, service));
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None);
    (socket.unwrap(), SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap())
}

/// A notice that is most often right. It never gives another `ip`, so the worker calls nobody else.
fn notice(kind: u8, ip: IpAddr, key: u64, input: &mut Input<'_>) -> Vec<u8> {
    let IpAddr::V6(ip) = ip else { unreachable!("the name is an IPv6 address") };
    let mut notice = [
        &[VERSION, kind, 0][..],
        &LIAR.to_le_bytes(),
        &ip.octets(),
        &[0; 24],
        &WINDOW_LEN.to_le_bytes(),
    ]
    .concat();
    let (how, at) = (input.below(8), input.below(32));
    if how == 7 {
        input.spoil(&mut notice[at % 5..5]);
    }
    let proof = JobKey::new(JOB_KEY).prove(&notice).to_le_bytes();
    notice.splice(21.., [&proof[..], &key.to_le_bytes(), &WINDOW_LEN.to_le_bytes()].concat());
    if kind > WELCOME || how == 4 {
        notice[2] = input.pick(&[3, 3, 1, 2, 0, 4, 9]);
    }
    match how {
        5 => input.spoil(&mut notice[21 + at..]),
        6 => notice.resize(input.pick(&[1, 2, 21, 45, 100]), 0),
        _ => {}
    }
    notice
}

/// A file that is most often of `len` bytes, and sealed so that it stays so.
fn file(len: u64, input: &mut Input<'_>) -> Option<OwnedFd> {
    let file =
        fs::memfd_create("a liar's", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
    let (len, seals) = match input.below(16) {
        10 => return None,
        11 => return Some(std::io::pipe().unwrap().0.into()),
        12 => (len, SealFlags::empty()),
        13 => (len, SealFlags::SHRINK | SealFlags::WRITE),
        14 => (input.number() >> 1, SealFlags::SHRINK),
        _ => (len, SealFlags::SHRINK),
    };
    fs::ftruncate(&file, len).and_then(|()| fs::fcntl_add_seals(&file, seals)).ok().map(|()| file)
}

fn say(line: &OwnedFd, notice: &[u8], file: Option<&OwnedFd>) {
    let (mut space, file) = ([MaybeUninit::uninit(); 64], file.map(AsFd::as_fd));
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    // The worker may have hung up.
    let _ = net::sendmsg(line, &[IoSlice::new(notice)], &mut control, SendFlags::NOSIGNAL);
}

/// Has `worker` ask for the liar's region 0, with an answer that is already on its way.
fn map(worker: &mut Worker<'static>, party: &Party) -> bool {
    party.peer(worker).is_some_and(|peer| worker.map(peer, 0, Duration::from_micros(200)).is_ok())
}

pub fn run(input: &[u8]) -> usize {
    let descriptors = resident::descriptors();
    let successes = converse(Input(input));
    assert_eq!((resident::descriptors(), resident::mappings()), (descriptors, vec![]));
    successes
}

fn converse(mut input: Input<'_>) -> usize {
    let ip = fresh_ip();
    let mut worker = open(&party::plan(&mut input), ip);
    let mut party = Party::new(&mut worker, WORKER, Address::new(ip, LIAR), false);
    let window = worker.allocate_window(100, Access::Read).unwrap();
    let (listener, name) = socket(ip, LIAR);
    net::bind(&listener, &name).and_then(|()| net::listen(&listener, 4)).unwrap();
    let (mut lines, mut files, mut successes) = (Vec::new(), Vec::new(), 0);

    while let Some(step) = input.step() {
        lines.extend(net::accept_with(&listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC));
        let (kind, key, len) = match step % 16 {
            0..4 => (None, 0, 0),
            4 => {
                let (line, name) = socket(ip, WORKER);
                lines.extend(net::connect(&line, &name).map(|()| line));
                (input.flag().then_some(HELLO), 0, 0)
            }
            5..8 => (Some(WELCOME), 0, MEMORY as u64),
            8 | 9 => (Some(WINDOW), 0, WINDOW_LEN + 64),
            10 => (Some(ASK), worker.key(window).unwrap(), 0),
            11 => (Some(input.below(8) as u8), 0, 0),
            _ => (None, 0, 0),
        };
        if let Some((kind, line)) = kind.zip(lines.last()) {
            let (notice, file) = (notice(kind, ip, key, &mut input), file(len, &mut input));
            say(line, &notice, file.as_ref());
            files.extend(file);
        }
        match step % 16 {
            0..4 => party.act(&mut worker, &mut input),
            8 | 9 => successes += usize::from(map(&mut worker, &party)),
            12 => drop(lines.pop()),
            13 => lines.reverse(),
            // Memory that the worker had mapped would now be a bus error.
            14 => files.drain(..).for_each(|file| _ = fs::ftruncate(file, 0)),
            _ => {}
        }
        if step < 0xc0 {
            poll(&mut worker, &mut party);
        }
        // An input of any length keeps within the limit on descriptors.
        [&mut lines, &mut files]
            .into_iter()
            .filter(|it| it.len() > 80)
            .for_each(|it| drop(it.remove(0)));
    }
    drop((listener, lines));
    poll(&mut worker, &mut party);
    successes + leave(worker, party)
}

pub fn seeds() -> Vec<Vec<u8>> {
    // It sends, is welcomed, maps a window, and writes there.
    let honest = [0, 0, 0, 0, 0, 5, 0, 0, 0, 8, 0, 0, 0, 0, 0, 11, 4, 0];
    let mut seeds = random_scripts(60);
    seeds.iter_mut().step_by(2).for_each(|it| _ = it.splice(..0, honest));
    seeds
}
