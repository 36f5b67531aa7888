//! Calls a worker through shared memory, with a plain socket and plain file
//! accesses. It shares no code with the link.

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use barewire::fabric::{Access, Buffer, EndpointOptions, Failure, Worker, WorkerPlan};
use barewire_tests::program::PATIENCE;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
    SocketAddrUnix, SocketType,
};

use crate::{SECRET, hash, hex};

/// 127.0.0.1.
const IP: &str = "00000000000000000000ffff7f000001";
const NO_ADDRESS: &str = "0000 00000000000000000000000000000000";
/// Where the called side's request lane starts, and the caller's.
const LANES: [u64; 2] = [512, (24 + 448) << 10];

fn bytes(words: &str) -> Vec<u8> {
    words.split(' ').flat_map(|word| hex(word).unwrap()).collect()
}

/// A notice that starts with `head`, and has a proof if it is a greeting.
fn notice(head: &str, [key, len]: [u64; 2]) -> Vec<u8> {
    let mut notice = [&bytes(head)[..], &[0; 16], &key.to_le_bytes(), &len.to_le_bytes()].concat();
    if notice[1] <= 2 {
        let proof = hash(&hash(&[0; 16], SECRET), &notice);
        notice[21..37].copy_from_slice(&proof);
    }
    notice
}

/// Says `question`, and gives the answer with its file.
fn ask(worker: &mut Worker<'_>, line: &OwnedFd, question: &[u8]) -> (Vec<u8>, Option<File>) {
    net::send(line, question, SendFlags::empty()).unwrap();
    let (start, mut room, mut space) = (Instant::now(), [0; 100], [MaybeUninit::uninit(); 64]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    loop {
        let parts = &mut [IoSliceMut::new(&mut room)];
        if let Ok(heard) = net::recvmsg(line, parts, &mut control, RecvFlags::DONTWAIT) {
            let file = control.drain().find_map(|it| match it {
                RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                _ => None,
            });
            return (room[..heard.bytes].into(), file.map(File::from));
        }
        assert!(start.elapsed() < PATIENCE, "no answer");
        worker.wait(Duration::from_millis(1)).unwrap();
    }
}

fn read<const N: usize>(file: &File, offset: u64) -> [u8; N] {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap()
}

pub fn call() {
    let mut worker = WorkerPlan::new().job_key(SECRET).open(&"shm".parse().unwrap()).unwrap();
    let mut queue = worker.completion_queue(16).unwrap();
    let endpoint = worker.endpoint(EndpointOptions::reliable(&queue)).unwrap();
    let service = worker.address(endpoint).unwrap().service();
    let dial = || {
        let line = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        let name = format!("barewire/127.0.0.1:{service}");
        net::connect(&line, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
        line
    };

    let hello = |version| notice(&format!("{version} 01 00 0700 {IP}"), [0, 7]);
    let refusal = notice(&format!("02 03 01 {NO_ADDRESS}"), [0, 0]);
    assert_eq!(ask(&mut worker, &dial(), &hello("01")).0, refusal);
    let line = dial();
    let (welcome, memory) = ask(&mut worker, &line, &hello("02"));
    let life = u64::from_le_bytes(*welcome.last_chunk().unwrap());
    assert_eq!(welcome, notice(&format!("02 02 00 {:04x} {IP}", service.swap_bytes()), [0, life]));
    let memory = memory.unwrap();
    assert_eq!(memory.metadata().unwrap().len(), 966_144);

    // `hi` with tag 7, each way. The stamp says lap 1, that the writer waits, and 18 bytes.
    let (stamp, record) = (0x0006_0012u32, bytes("01 01 0200 00000000 0700000000000000 6869"));
    memory.write_all_at(&record, LANES[1] + 8).unwrap();
    memory.write_all_at(&stamp.to_ne_bytes(), LANES[1]).unwrap();
    worker.receive(endpoint, Buffer::zeroed(8)).tag(7).post().unwrap();
    let done = worker.next(&mut queue, PATIENCE).unwrap().unwrap();
    assert_eq!((done.bytes(), read(&memory, 0)), (&b"hi"[..], 1u32.to_ne_bytes()));
    let peer = done.peer().unwrap();
    worker.send(peer, b"hi").tag(7).post().unwrap();
    assert_eq!(
        read::<26>(&memory, LANES[0])[..],
        [&stamp.to_ne_bytes()[..], &[0; 4], &record].concat()
    );
    memory.write_all_at(&1u32.to_ne_bytes(), 256).unwrap();
    assert_eq!(worker.next(&mut queue, PATIENCE).unwrap().unwrap().result(), Ok(()));

    // A window of 100 bytes that may be read. The word that closes it is on the next line.
    let region = worker.allocate_window(100, Access::Read).unwrap();
    let key = worker.key(region).unwrap();
    let (answer, window) =
        ask(&mut worker, &line, &notice(&format!("02 05 00 {NO_ADDRESS}"), [key, 0]));
    assert_eq!(answer, notice(&format!("02 06 01 {NO_ADDRESS}"), [key, 100]));
    let window = window.unwrap();
    assert_eq!((window.metadata().unwrap().len(), read(&window, 128)), (192, [0; 4]));
    worker.deregister(region).unwrap();
    assert_eq!(read(&window, 128), 1u32.to_ne_bytes());

    // Reason 1 for hanging up is an orderly close.
    worker.receive(endpoint, Buffer::zeroed(8)).from(peer).post().unwrap();
    memory.write_all_at(&1u32.to_ne_bytes(), 388).unwrap();
    drop(line);
    assert_eq!(worker.next(&mut queue, PATIENCE).unwrap().unwrap().result(), Err(Failure::Closed));
}
