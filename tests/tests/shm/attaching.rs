//! Who may attach, what that takes, and what is left afterwards.

use std::fs;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;

use barewire::fabric::{Address, Buffer, Failure, Path, WorkerPlan};
use barewire_tests::resident;
use barewire_transport::admission::JobKey;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvFlags, SocketAddrUnix, SocketType,
};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::child::Child;
use crate::load::Load;
use crate::node::{LONGEST, Node, echo};

pub fn another_users_process_is_refused_or_reached_by_the_network() {
    for (port, outcome, path) in
        [("shm", Err(Failure::OtherUser), None), ("udp", Ok(()), Some(Path::Network))]
    {
        let (child, mut node) =
            (Child::unprivileged(|it| Node::new(port).echo(it)), Node::new(port));
        let peer = node.meet(&child);
        assert_eq!((node.greet(peer), node.path(peer)), (outcome, path));
        assert!(resident::pairs().is_empty());
    }
}

/// Says hello to `address` by hand, in `version`. Gives the answer's version, kind and reason, and
/// whether a descriptor came with it.
fn call(address: Address, version: u8) -> ([u8; 3], bool) {
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    let name = SocketAddrUnix::new_abstract_name(format!("barewire/{address}").as_bytes());
    net::connect(&socket, &name.unwrap()).unwrap();
    // It may have been turned down already.
    let mut hello = [&[version, 1, 0, 1, 0, 0xfd][..], &[0; 47]].concat();
    let proof = JobKey::NONE.prove(&hello).to_le_bytes();
    hello[21..37].copy_from_slice(&proof);
    let _ = net::send(&socket, &hello, net::SendFlags::NOSIGNAL);
    let (mut answer, mut space) = ([0; 3], [MaybeUninit::uninit(); 64]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut hear = || {
        net::recvmsg(&socket, &mut [IoSliceMut::new(&mut answer)], &mut control, RecvFlags::empty())
    };
    hear().or_else(|_reset| hear()).unwrap();
    (answer, control.drain().next().is_some())
}

pub fn a_caller_of_another_user_or_version_gets_its_reason_and_no_memory() {
    let server = echo();
    let address = server.pipe.hear_address();
    assert_eq!(call(address, 2), ([2, 2, 0], true));
    assert_eq!(call(address, 1), ([2, 3, 1], false));
    Child::unprivileged(|_| assert_eq!(call(address, 2), ([2, 3, 3], false))).succeeds();
}

pub fn a_peer_with_no_descriptor_left_says_so() {
    for spare in 0..3 {
        let child = Child::fork(|pipe| {
            let node = Node::new("shm");
            setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
            let mut hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/").ok()).collect();
            hoard.truncate(hoard.len() - spare);
            node.echo(pipe);
        });
        let mut node = Node::new("shm");
        let peer = node.meet(&child);
        assert_eq!(node.greet(peer), if spare < 2 { Err(Failure::NoSharedMemory) } else { Ok(()) });
    }
}

pub fn ordinary_users_need_no_file_and_a_killed_one_leaves_nothing() {
    let port =
        &format!("shm,ip=fd62::{:x}:{:x}", std::process::id() >> 16, std::process::id() as u16);
    let serve = || Child::unprivileged(|it| Node::with(WorkerPlan::new(), port, 7).echo(it));
    for _ in 0..2 {
        let server = serve();
        let address = server.pipe.hear_address();
        let client = Child::unprivileged(|pipe| {
            let mut node = Node::new("shm");
            let mut loads = [Load::on(node.insert(address))];
            node.carry_on(&mut loads, 20);
            pipe.say(0);
            node.run(&mut loads, |it| it[0].has_ended());
        });
        client.pipe.hear();
        let maps = fs::read_to_string(format!("/proc/{}/maps", server.pid.as_raw_pid())).unwrap();
        let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
        assert!(
            matches!(shared[..], [one] if one.ends_with("memfd:barewire-lanes (deleted)")),
            "{maps}"
        );
        let is_named =
            || fs::read_to_string("/proc/net/unix").unwrap().contains(&address.to_string());
        assert!(is_named());
        drop(server);
        client.succeeds();
        assert!(!is_named());
    }
}

pub fn a_forked_child_that_exits_leaves_the_traffic_alone() {
    let (server, mut node) = (echo(), Some(Node::new("shm")));
    let mut loads = [Load::on(node.as_mut().unwrap().meet(&server))];
    for _ in 0..3 {
        node.as_mut().unwrap().carry_on(&mut loads, 20);
        Child::fork(|_| drop(node.take())).succeeds();
    }
    drop(server);
    node.unwrap().run(&mut loads, |it| it[0].has_ended());
}

pub fn a_closed_endpoint_refuses_callers_while_a_forked_child_has_its_socket() {
    let (mut closed, mut caller) = (Node::new("shm"), Node::new("shm"));
    let peer = caller.insert(closed.address());
    let _child = Child::fork(|pipe| _ = pipe.hear());
    closed.worker.close(closed.endpoint, std::time::Duration::ZERO).unwrap();
    assert_eq!(caller.greet(peer), Err(Failure::NoEndpoint));
}

pub fn a_pair_costs_memory_only_as_it_is_used() {
    let (server, mut node) = (echo(), Node::new("shm"));
    let peer = node.meet(&server);
    assert!(resident::pairs().is_empty());
    for (len, count, bounds) in [(200, 2000, 1..=128 << 10), (LONGEST, 20, 256 << 10..=1 << 20)] {
        for _ in 0..count / 4 {
            for _ in 0..4 {
                node.worker.receive(node.endpoint, Buffer::zeroed(len)).tag(0).post().unwrap();
                node.worker.send(peer, Buffer::zeroed(len)).tag(0).post().unwrap();
            }
            (0..8).for_each(|_| drop(node.done()));
        }
        assert!(bounds.contains(&resident::pairs()[0]), "{:?}", resident::pairs());
    }
    node.worker.remove(peer).unwrap();
    assert!(resident::pairs().is_empty());
}
