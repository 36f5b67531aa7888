//! A key-value server, with tagged requests and large values by RMA. It outlives its clients.
//!
//! ```sh
//! cargo run --example kv -- udp serve 7000 &
//! cargo run --example kv -- udp put 127.0.0.1:7000 1 < README.md
//! cargo run --example kv -- udp get 127.0.0.1:7000 1
//! ```

mod client;
mod protocol;
mod server;
#[cfg(test)]
mod tests;

use std::io::{Read, Write, stdin, stdout};
use std::time::Duration;

use barewire::fabric::WorkerPlan;

use self::client::Client;
use self::server::Server;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [port, "serve", service] => {
            let (mut server, address) =
                Server::open(WorkerPlan::new(), &port.parse()?, service.parse()?)?;
            eprintln!("ready at {address}");
            loop {
                server.step(Duration::MAX)?;
            }
        }
        [port, "put", server, name] => {
            let mut value = Vec::new();
            stdin().read_to_end(&mut value)?;
            Client::open(&port.parse()?, 0, server.parse()?)?.put(name.parse()?, &value)
        }
        [port, "get", server, name] => {
            let value = Client::open(&port.parse()?, 0, server.parse()?)?.get(name.parse()?)?;
            Ok(stdout().write_all(&value.ok_or("no such value")?)?)
        }
        _ => Err("usage: kv PORT serve SERVICE, or kv PORT put|get IP:SERVICE NUMBER".into()),
    }
}
