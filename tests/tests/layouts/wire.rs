//! Plays a sample conversation to a worker, from a plain socket. It shares no code with the protocol.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use barewire::fabric::ConnectionEventKind::{Requested, Shutdown};
use barewire::fabric::{
    Access, Buffer, Completion, CompletionQueue, ConnectionEvent, Endpoint, EndpointOptions,
    Failure, RemoteAddress, Worker, WorkerPlan,
};
use barewire_tests::program::PATIENCE;

use crate::{SECRET, hash, hex};

pub fn play(sample: &str) {
    let mut player = Player::new(false);
    for line in sample.replace("\n    ", " ").lines() {
        println!("{line}");
        match Vec::from_iter(line.split_whitespace())[..] {
            [] | ["#", ..] => {}
            [">", ref words @ ..] => player.send(words),
            ["<", ref words @ ..] => player.expect(words),
            ["=", "restarts"] => player = Player::new(false),
            ["=", "listens"] => player = Player::new(true),
            ["=", verb @ ("accepts" | "rejects"), asked, answer] => {
                player.answer(verb, asked, answer)
            }
            ["=", "is", "shut", "down"] => while player.event().kind() != Shutdown {},
            ["=", "is", "denied"] => assert_eq!(player.next().result(), Err(Failure::Access)),
            ["=", ref words @ ..] => player.act(words),
            _ => panic!("the line makes no sense"),
        }
    }
}

/// The bytes that the worker has chosen, by name.
type Chosen = HashMap<String, Vec<u8>>;

struct Player {
    socket: UdpSocket,
    chosen: Chosen,
    worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
}

impl Player {
    fn new(listens: bool) -> Self {
        let plan = WorkerPlan::new().job_key(SECRET);
        let mut worker = plan.open(&"udp,mtu=1500".parse().unwrap()).unwrap();
        let queue = worker.completion_queue(16).unwrap();
        let kind = if listens { EndpointOptions::connected } else { EndpointOptions::reliable };
        let endpoint = worker.endpoint(kind(&queue)).unwrap();
        if listens {
            worker.listen(endpoint, 1).unwrap();
        }
        worker.register(Buffer::zeroed(8), Access::ReadWrite).key(0x55).post().unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(SocketAddr::from(worker.address(endpoint).unwrap())).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self { socket, chosen: Chosen::new(), worker, queue, endpoint }
    }

    fn send(&mut self, words: &[&str]) {
        let packet = spell(words, &mut self.chosen, &[]).expect("each name has its bytes");
        self.socket.send(&packet).unwrap();
    }

    fn expect(&mut self, words: &[&str]) {
        let (start, mut room) = (Instant::now(), [0; 2000]);
        while start.elapsed() < PATIENCE {
            let Ok(len) = self.socket.recv(&mut room) else {
                self.worker.wait(Duration::from_millis(1)).unwrap();
                continue;
            };
            let (packet, mut chosen) = (&room[..len], self.chosen.clone());
            if spell(words, &mut chosen, packet).is_some_and(|it| it == packet) {
                return self.chosen = chosen;
            }
            println!("  not {}", String::from_iter(packet.iter().map(|it| format!("{it:02x}"))));
        }
        panic!("the worker did not send the last packet of the sample above");
    }

    /// A tag or data of `-` is none.
    fn act(&mut self, words: &[&str]) {
        let Self { worker, endpoint, .. } = self;
        let peer = worker.insert(*endpoint, self.socket.local_addr().unwrap().into()).unwrap();
        let number = |word: &str| word.parse::<u64>().unwrap();
        let remote = |key, offset| RemoteAddress { key: number(key), offset: number(offset) };
        let buffer = |text: &str| Buffer::from(Vec::from(text));
        match *words {
            ["receives", tag, data, text] => {
                let receive = worker.receive(*endpoint, Buffer::zeroed(64));
                if tag == "-" { receive } else { receive.any_tag() }.post().unwrap();
                let done = self.completion(text);
                assert_eq!([done.tag(), done.data()], [tag, data].map(|it| it.parse().ok()));
                Ok(())
            }
            ["posts", tag] => worker.receive(*endpoint, Buffer::zeroed(64)).tag(number(tag)).post(),
            ["sends", tag, data, text] => {
                worker.send(peer, buffer(text)).tag(number(tag)).data(number(data)).post()
            }
            ["writes", key, at, text] => worker.write(peer, buffer(text), remote(key, at)).post(),
            ["reads", key, at, len] => {
                worker.read(peer, Buffer::zeroed(number(len) as usize), remote(key, at)).post()
            }
            ["completes", text] => return drop(self.completion(text)),
            _ => panic!("the line makes no sense"),
        }
        .unwrap();
    }

    fn answer(&mut self, verb: &str, asked: &str, answer: &str) {
        let event = self.event();
        assert_eq!((event.kind(), event.data()), (Requested, asked.as_bytes()));
        match verb {
            "accepts" => {
                self.worker.accept(event.peer(), self.endpoint, answer.as_bytes()).unwrap()
            }
            _ => self.worker.reject(event.peer(), answer.as_bytes()).unwrap(),
        }
    }

    fn event(&mut self) -> ConnectionEvent {
        self.worker.next_event(PATIENCE).unwrap().expect("an event")
    }

    fn next(&mut self) -> Completion<'static> {
        self.worker.next(&mut self.queue, PATIENCE).unwrap().expect("a completion")
    }

    fn completion(&mut self, text: &str) -> Completion<'static> {
        let done = self.next();
        assert_eq!((done.result(), done.bytes()), (Ok(()), text.as_bytes()));
        done
    }
}

/// The packet that `words` describe, with any bytes that they leave open taken from `seen`.
fn spell(words: &[&str], chosen: &mut Chosen, seen: &[u8]) -> Option<Vec<u8>> {
    let mut packet = Vec::new();
    for &word in words {
        let bytes = if let Some((name, len)) = word.split_once(':') {
            let open = || Some(seen.get(packet.len()..)?.get(..len.parse().unwrap())?.to_vec());
            let bytes = chosen.get(name).filter(|_| name != "_").cloned().or_else(open)?;
            chosen.insert(name.into(), bytes.clone());
            bytes
        } else if let Some((byte, times)) = word.split_once('*') {
            hex(byte).unwrap().repeat(times.parse().unwrap())
        } else {
            match word {
                "proof" => hash(&hash(&[0; 16], SECRET), &packet).into(),
                "..." => seen.get(packet.len()..seen.len().checked_sub(4)?)?.into(),
                "crc" => crc32c(&packet).to_le_bytes().into(),
                _ => hex(word).unwrap(),
            }
        };
        packet.extend(bytes);
    }
    Some(packet)
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
