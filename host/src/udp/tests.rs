//! Real sockets on the loopback. What needs a cable is in the `host` suite.

use std::time::Instant as WallClock;

use barewire_net::datagram::{Datagram, IcmpError, Verdict};

use super::*;

/// What arrived, and what came back.
#[derive(Default)]
struct Tray {
    payloads: Vec<Vec<u8>>,
    bounces: Vec<(Route, IcmpError, Vec<u8>)>,
    /// It puts off whatever comes after this many.
    limit: Option<usize>,
}

impl Receiver for Tray {
    fn datagram(&mut self, datagram: Datagram<'_>) -> Verdict {
        if self.limit == Some(self.payloads.len()) {
            return Verdict::Later;
        }
        self.payloads.push(datagram.payload.into());
        Verdict::Taken
    }

    fn icmp_error(&mut self, route: Route, why: IcmpError, quote: &[u8]) {
        self.bounces.push((route, why, quote.into()));
    }
}

impl Tray {
    fn fill(&mut self, port: &mut Sockets, is_full: impl Fn(&Self) -> bool) {
        let start = WallClock::now();
        while !is_full(self) {
            assert!(start.elapsed().as_secs() < 30, "only {} came", self.payloads.len());
            port.wait(Duration::from_millis(10)).unwrap();
            port.receive(Instant(0), self).unwrap();
        }
    }
}

fn port(mtu: u16) -> Sockets {
    let mut port =
        Sockets::new(&Config { mtu: Some(mtu), sockets: 8, ..Config::default() }).unwrap();
    port.open(0, Traffic::Reliable).unwrap();
    port
}

/// Queues a datagram of each length, and gives their payloads.
fn queue(from: &mut Sockets, to: SocketAddr, lengths: &[usize]) -> Vec<Vec<u8>> {
    let mut route = from.route(Socket(0), to).unwrap();
    let send = |(number, &len): (usize, &usize)| {
        let payload: Vec<_> = (0..len).map(|at| (at * 7 + number) as u8).collect();
        let write = |room: &mut [u8]| {
            room.copy_from_slice(&payload);
            Some(len)
        };
        from.send(&mut route, len, write).unwrap();
        payload
    };
    lengths.iter().enumerate().map(send).collect()
}

fn set(port: &Sockets, level: i32, name: i32, value: i32) {
    socket::set(&port.table.get(Socket(0)).unwrap().fd, level, name, value).unwrap();
}

/// How many messages the kernel hands over for ten like datagrams.
fn messages_for_ten(sender: &mut Sockets, receiver: &Sockets) -> usize {
    queue(sender, receiver.address(Socket(0)), &[1000; 10]);
    sender.flush().unwrap();
    let (fd, mut buffer) = (&receiver.table.get(Socket(0)).unwrap().fd, vec![0; 1 << 16]);
    let (mut bytes, mut messages) = (0, 0);
    while bytes < 10_000 {
        let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
        poll(&mut [PollFd::new(fd, PollFlags::IN)], Some(&patience)).unwrap();
        bytes += rustix::io::read(fd, &mut buffer[..]).unwrap();
        messages += 1;
    }
    messages
}

#[test]
fn datagrams_keep_their_bounds_with_the_kernels_batching_and_without() {
    type Change = fn(&mut Sockets, &Sockets);
    let cases: [(&str, Change, usize); 4] = [
        ("GSO and GRO", |_, _| {}, 1),
        ("no GRO", |_, receiver| set(receiver, libc::SOL_UDP, libc::UDP_GRO, 0), 10),
        ("no GSO", |sender, _| sender.outbox = Outbox::new(false, 0), 10),
        // The kernel will not cut up a buffer whose datagrams are to have no checksums.
        ("GSO refused", |sender, _| set(sender, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1), 10),
    ];
    let runs: [&[usize]; 5] = [&[1472; 46], &[100], &[9; 70], &[0, 0, 1, 2, 1, 1472, 0], &[500; 3]];
    for (name, change, messages) in cases {
        let (mut sender, mut receiver) = (port(1500), port(1500));
        change(&mut sender, &receiver);
        assert_eq!(messages_for_ten(&mut sender, &receiver), messages, "{name}");

        let sent = queue(&mut sender, receiver.address(Socket(0)), &runs.concat());
        assert!(sender.is_drained().unwrap());
        let mut tray = Tray::default();
        tray.fill(&mut receiver, |it| it.payloads.len() >= sent.len());
        assert!(tray.payloads == sent, "{name}");
        assert_eq!(sender.counters().tx_packets, 10 + receiver.counters().rx_packets, "{name}");
    }
}

#[test]
fn a_datagram_that_is_put_off_comes_again_from_the_middle_of_its_batch() {
    let (mut sender, mut receiver) = (port(1500), port(1500));
    let sent = queue(&mut sender, receiver.address(Socket(0)), &[300; 9]);
    sender.flush().unwrap();
    let mut tray = Tray::default();
    for limit in [4, 9] {
        tray.limit = Some(limit);
        tray.fill(&mut receiver, |it| it.payloads.len() == limit);
    }
    assert_eq!(tray.payloads, sent);
}

#[test]
fn datagrams_over_the_mtu_are_refused_going_out_and_counted_coming_in() {
    let (mut sender, mut receiver) = (port(9000), port(1500));
    let mut back = receiver.route(Socket(0), sender.address(Socket(0))).unwrap();
    assert_eq!(receiver.send(&mut back, 1473, |_| unreachable!()), Err(SendError::TooLong));

    let sent = queue(&mut sender, receiver.address(Socket(0)), &[1473, 1473, 1472]);
    sender.flush().unwrap();
    let mut tray = Tray::default();
    tray.fill(&mut receiver, |it| !it.payloads.is_empty());
    assert_eq!(tray.payloads, sent[2..]);
    assert_eq!(receiver.counters().drops.get(DropReason::Oversize), 2);
}

#[test]
fn each_of_many_sockets_is_read_and_a_closed_ones_place_is_reused() {
    let (mut sender, mut receiver) = (port(1500), port(1500));
    for index in 1..8 {
        assert_eq!(receiver.open(0, Traffic::Plain), Ok(Socket(index)));
        queue(&mut sender, receiver.address(Socket(index)), &[index.into()]);
    }
    sender.flush().unwrap();
    let mut tray = Tray::default();
    tray.fill(&mut receiver, |it| it.payloads.len() == 7);
    assert_eq!(tray.payloads.iter().map(Vec::len).sum::<usize>(), 28);

    assert_eq!(receiver.open(0, Traffic::Plain), Err(OpenError::Limit(8)));
    receiver.close(Socket(3));
    let taken = sender.address(Socket(0)).port();
    assert_eq!(receiver.open(taken, Traffic::Plain), Err(OpenError::InUse(taken)));
    assert_eq!(receiver.open(0, Traffic::Plain), Ok(Socket(3)));
}

#[test]
fn a_service_that_takes_nothing_from_us_bounces_the_start_of_the_datagram() {
    let mut sender = port(1500);
    // Connected to itself, it refuses all others, and no other process can take its service.
    let closed = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = closed.local_addr().unwrap();
    closed.connect(address).unwrap();
    let sent = queue(&mut sender, address, &[200]);
    let mut tray = Tray::default();
    tray.fill(&mut sender, |it| !it.bounces.is_empty());
    let route = sender.route(Socket(0), address).unwrap();
    assert_eq!(tray.bounces, [(route, IcmpError::Refused, sent[0][..64].into())]);
}

#[test]
fn an_address_that_can_never_be_reached_has_no_route() {
    let port = port(1500);
    for (address, why) in [
        ("[::1]:7", Unroutable::Family),
        ("0.0.0.0:7", Unroutable::Unspecified),
        ("127.0.0.1:0", Unroutable::Unspecified),
        ("198.18.0.9:7", Unroutable::Loopback),
    ] {
        assert_eq!(port.route(Socket(0), address.parse().unwrap()), Err(why));
    }
}

/// Sends enough, one by one, for `sender` to get the line, and checks that all of it arrives in order.
fn earn_line(sender: &mut Sockets, receiver: &mut Sockets) {
    let lengths: Vec<_> = (1..3 * receive::STREAK as usize).collect();
    let mut tray = Tray::default();
    let mut sent = Vec::new();
    for lengths in lengths.chunks(50) {
        sent.extend(queue(sender, receiver.address(Socket(0)), lengths));
        sender.flush().unwrap();
        receiver.receive(Instant(0), &mut tray).unwrap();
    }
    tray.fill(receiver, |it| it.payloads.len() == sent.len());
    assert!(tray.payloads == sent);
    assert!(receiver.table.is_line(&receiver.route(Socket(0), sender.address(Socket(0))).unwrap()));
}

#[test]
fn the_line_follows_the_busiest_peer_and_all_are_still_heard_and_answered() {
    for sockets in [1, 5] {
        let (mut peers, mut hub) = ([port(1500), port(1500)], port(1500));
        (1..sockets).for_each(|_| _ = hub.open(0, Traffic::Plain).unwrap());
        for busiest in [0, 1, 0] {
            earn_line(&mut peers[busiest], &mut hub);
            for peer in &mut peers {
                let (mut tray, mut sent) =
                    (Tray::default(), queue(peer, hub.address(Socket(0)), &[5]));
                peer.flush().unwrap();
                tray.fill(&mut hub, |it| it.payloads.len() == 1);
                sent.extend(queue(&mut hub, peer.address(Socket(0)), &[700, 700, 1, 2]));
                hub.flush().unwrap();
                tray.fill(peer, |it| it.payloads.len() == 5);
                assert_eq!(tray.payloads, sent);
            }
        }
    }
}

#[test]
fn a_port_that_never_sleeps_hears_others_beside_the_line() {
    let (mut busy, mut other, mut hub) = (port(1500), port(1500), port(1500));
    earn_line(&mut busy, &mut hub);
    queue(&mut other, hub.address(Socket(0)), &[5]);
    other.flush().unwrap();
    let (mut tray, start) = (Tray::default(), WallClock::now());
    while tray.payloads.is_empty() {
        assert!(start.elapsed().as_secs() < 30);
        hub.receive(Instant(0) + start.elapsed(), &mut tray).unwrap();
    }
}

#[test]
fn a_service_with_a_line_is_shared_with_nobody() {
    use rustix::net::{AddressFamily, SocketType, bind, socket, sockopt};

    let (mut peer, mut hub) = (port(1500), port(1500));
    earn_line(&mut peer, &mut hub);
    let other = socket(AddressFamily::INET, SocketType::DGRAM, None).unwrap();
    sockopt::set_socket_reuseport(&other, true).unwrap();
    sockopt::set_socket_reuseaddr(&other, true).unwrap();
    assert_eq!(bind(&other, &hub.address(Socket(0))), Err(Errno::ADDRINUSE));
    hub.close(Socket(0));
    assert!(hub.table.line.is_none());
}

#[test]
fn the_descriptor_of_a_busy_port_lets_nobody_sleep_until_it_is_armed() {
    let is_readable = |port: &Sockets, tv_sec| {
        let timeout = Timespec { tv_sec, tv_nsec: 0 };
        poll(&mut [PollFd::new(&port.descriptor(), PollFlags::IN)], Some(&timeout)) == Ok(1)
    };
    let (mut peer, mut hub, mut tray) = (port(1500), port(1500), Tray::default());
    while tray.payloads.len() < 200 {
        let count = tray.payloads.len();
        queue(&mut peer, hub.address(Socket(0)), &[8]);
        peer.flush().unwrap();
        while tray.payloads.len() == count {
            assert!(is_readable(&hub, 30));
            hub.receive(Instant(0), &mut tray).unwrap();
        }
    }
    assert!(is_readable(&hub, 0));
    hub.arm(Duration::MAX).unwrap();
    assert!(!is_readable(&hub, 0));
    queue(&mut peer, hub.address(Socket(0)), &[8]);
    peer.flush().unwrap();
    assert!(is_readable(&hub, 30));
}
