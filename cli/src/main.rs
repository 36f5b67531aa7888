//! The `barewire` program. It knows the stack only through the public API of the crate `barewire`,
//! so each command is also an example of that API.

mod console;
mod cores;
mod failure;
mod forward;
mod generate;
mod nic;
mod sink;
mod traffic;
mod units;
mod values;

use std::process::ExitCode;

use clap::Parser;

/// Generate, count, forward and measure traffic with barewire's kernel-bypass stack.
#[derive(Parser)]
#[command(name = "barewire", version, after_help = PORTS)]
enum Command {
    /// Build and send UDP frames
    #[command(after_help = PORTS)]
    Gen(generate::Options),
    /// Count frames
    #[command(after_help = PORTS)]
    Sink(sink::Options),
    /// Forward between two ports, or back out of one
    #[command(after_help = PORTS)]
    Fwd(forward::Options),
}

const PORTS: &str = "\
A port is KIND[:TARGET][,key=value]...
  pci:0000:3b:00.0   A NIC that is bound to vfio-pci
  vhost-user:PATH    A vhost-user back end, such as DPDK, OVS or VPP
  xdp:IFACE          AF_XDP on a kernel interface
  udp                Kernel UDP sockets, for echo and perf; it needs no privileges
  mock:virtio        A NIC in software, with a loopback plug; also mock:e1000e and mock:igb
Keys: ip=10.0.0.2/24, iface, gateway, mac, mtu, vlan, queues, ring, packed, hugepages";

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Gen(options) => generate::run(&options),
        Command::Sink(options) => sink::run(&options),
        Command::Fwd(options) => forward::run(&options),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
