//! A TCP echo server on port 7, with smoltcp on any port that has frames.
//!
//! ```sh
//! cargo run --release --features smoltcp --example tcp_echo -- xdp:eth1,ip=10.0.0.2/24
//! ```

use std::error::Error;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use barewire::smoltcp::QueueDevice;
use barewire::{Arena, Port, PortSpec};
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::Ipv4Cidr;

const SERVICE: u16 = 7;
const CONNECTIONS: usize = 4;
const WINDOW: usize = 64 << 10;

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn serve() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let spec: PortSpec = std::env::args().nth(1).ok_or("usage: tcp_echo PORT")?.parse()?;
    let (Some((IpAddr::V4(ip), prefix)), 1) = (spec.ip(), spec.queues()) else {
        return Err("the port needs one queue and an address, such as ip=10.0.0.2/24".into());
    };
    let arena = Arena::for_port(&spec)?;
    let mut device = QueueDevice::new(Port::open(&spec, &arena)?.queue(0)?);

    let (mut config, now) = (Config::new(device.address()), device.now());
    config.random_seed = now.total_micros() as u64;
    let mut interface = Interface::new(config, &mut device, now);
    interface.update_ip_addrs(|all| all.extend([Ipv4Cidr::new(ip, prefix).into()]));
    if let Some(gateway) = spec.gateway() {
        interface.routes_mut().add_default_ipv4_route(gateway).or(Err("no room for a route"))?;
    }

    let mut memory = vec![0; CONNECTIONS * 2 * WINDOW];
    let mut storage = [SocketStorage::EMPTY; CONNECTIONS];
    let mut sockets = SocketSet::new(&mut storage[..]);
    let handles = Vec::from_iter(memory.chunks_mut(2 * WINDOW).map(|both| {
        let (rx, tx) = both.split_at_mut(WINDOW);
        sockets.add(Socket::new(SocketBuffer::new(rx), SocketBuffer::new(tx)))
    }));

    eprintln!("ready on {ip}:{SERVICE}");
    loop {
        handles.iter().for_each(|&handle| echo(sockets.get_mut(handle)));
        if device.flush()? == 0 {
            let delay = interface.poll_delay(device.now(), &sockets);
            let delay = delay.map_or(Duration::from_secs(1), Into::into);
            if !delay.is_zero() {
                device.queue().wait(delay)?;
            }
        }
        interface.poll(device.now(), &mut device, &mut sockets);
    }
}

/// Sends back as much as fits, closes after the peer does, and then listens again.
fn echo(socket: &mut Socket<'_>) {
    let mut bytes = [0; 4096];
    while socket.can_recv() && socket.can_send() {
        let room = bytes.len().min(socket.send_capacity() - socket.send_queue());
        let len = socket.recv_slice(&mut bytes[..room]).expect("it can receive");
        socket.send_slice(&bytes[..len]).expect("it can send");
    }
    if !socket.is_open() {
        socket.listen(SERVICE).expect("it is closed");
        socket.set_nagle_enabled(false);
    } else if socket.may_send() && !socket.may_recv() {
        socket.close();
    }
}
