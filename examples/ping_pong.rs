//! A tagged ping-pong between two threads, over the loopback: `cargo run --example ping_pong`.

use std::sync::mpsc;
use std::time::Duration;

use barewire::fabric::{Address, Buffer, EndpointOptions, Worker};

const PATIENCE: Duration = Duration::from_secs(30);

/// Plays ten rounds. `meet` swaps our address for the other side's.
fn play(serves: bool, meet: impl FnOnce(Address) -> Address) -> Result<(), barewire::Error> {
    let mut worker = Worker::open(&"udp".parse()?)?;
    let mut queue = worker.completion_queue(16)?;
    let endpoint = worker.endpoint(EndpointOptions::reliable(&queue))?;
    let peer = worker.insert(endpoint, meet(worker.address(endpoint)?))?;

    let mut buffer = Buffer::zeroed(4);
    for round in 0..10 {
        worker.receive(endpoint, buffer).tag(round).from(peer).post()?;
        if serves {
            worker.inject(peer, b"ping").tag(round).post()?;
        }
        let done = worker.next(&mut queue, PATIENCE)?.expect("the other side answers");
        done.result()?;
        assert_eq!(done.bytes(), if serves { b"pong" } else { b"ping" });
        buffer = done.into_buffer().expect("a receive hands its buffer back");
        if !serves {
            worker.inject(peer, b"pong").tag(round).post()?;
        }
    }
    Ok(())
}

#[cfg_attr(test, test)]
fn main() -> Result<(), barewire::Error> {
    let ((to_left, left), (to_right, right)) = (mpsc::channel(), mpsc::channel());
    let swap = |to: mpsc::Sender<Address>, from: mpsc::Receiver<Address>| {
        move |ours| to.send(ours).ok().and_then(|()| from.recv().ok()).expect("both sides start")
    };
    let other = std::thread::spawn(move || play(false, swap(to_left, right)));
    play(true, swap(to_right, left))?;
    other.join().expect("the other side ends")?;
    println!("ten round trips");
    Ok(())
}
