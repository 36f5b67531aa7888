//! The server runs here, and its clients in copies of this program, which get SIGKILL.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;
use std::{env, thread};

use super::protocol::{LARGEST, SMALL};
use super::server::POOL;
use super::*;

/// Far fewer than come and go.
const PEERS: usize = 4;
const SIZES: [usize; 5] = [0, SMALL, SMALL + 1, 100_000, LARGEST];

fn value(name: usize) -> Vec<u8> {
    (0..SIZES[name]).map(|at| (at % 251 + name) as u8).collect()
}

/// A client: it puts and gets each value, says so, and then works or idles until it is killed.
fn run_client(order: &str) -> Result {
    let [port, service, server, then] = Vec::from_iter(order.split(' '))[..] else { panic!() };
    let mut client = Client::open(&port.parse()?, service.parse()?, server.parse()?)?;
    assert_eq!(client.get(99)?, None);
    let values = Vec::from_iter((0..SIZES.len()).map(value));
    loop {
        for (name, value) in (0..).zip(&values) {
            client.put(name, value)?;
            assert!(client.get(name)?.as_ref() == Some(value), "value {name}");
        }
        std::io::stderr().write_all(b"+")?;
        if then == "idle" {
            thread::sleep(Duration::MAX);
        }
    }
}

fn outlive_clients(test: &str, port: &str) -> Result {
    if let Ok(order) = env::var("KV_CLIENT") {
        return run_client(&order);
    }
    let open = || Server::open(WorkerPlan::new().peers(PEERS), &port.parse()?, 0);
    let ((mut server, address), free) = (open()?, open()?.1.service());

    for round in 0..6 * PEERS {
        // One in three restarts at the same address, and the rest are new each time.
        let service = if round % 3 == 0 { free } else { 0 };
        let then = if round % 2 == 0 { "work" } else { "idle" };
        let mut child = Command::new(env::current_exe()?)
            .args([test, "--nocapture"])
            .env("KV_CLIENT", format!("{port} {service} {address} {then}"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let (mut said, (tell, told)) = (child.stderr.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut word = [0; 500];
            let len = said.read(&mut word).unwrap();
            tell.send((String::from_utf8_lossy(&word[..len]).into_owned(), said))
        });
        let (word, _pipe) = loop {
            server.step(Duration::from_millis(1))?;
            if let Ok(word) = told.try_recv() {
                break word;
            }
        };
        // Each dies at another point of its work.
        (0..round).try_for_each(|_| server.step(Duration::from_millis(10)))?;
        child.kill()?;
        child.wait()?;
        assert!(word.starts_with('+'), "client {round} failed: {word}");
    }

    let start = Instant::now();
    while server.worker.statistics().receives < POOL {
        assert!(start.elapsed().as_secs() < 60, "a buffer never came back to the pool");
        server.step(Duration::from_millis(10))?;
    }
    Ok(())
}

#[test]
fn the_server_outlives_killed_clients_on_udp() -> Result {
    outlive_clients("on_udp", "udp")
}

#[test]
fn the_server_outlives_killed_clients_on_shm() -> Result {
    outlive_clients("on_shm", "shm")
}
