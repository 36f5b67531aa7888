use std::io;
use std::net::IpAddr;

/// Why the `udp` port could not be opened.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what each case and field is")]
pub enum Error {
    #[error("there is no interface {name}; this host has {known}")]
    NoInterface { name: String, known: String },
    #[error("{name} is down; run ip link set {name} up")]
    Down { name: String },
    #[error("{wanted}; this host has {known}")]
    NoAddress { wanted: String, known: String },
    #[error("mtu={asked} is more than {name}'s MTU of {most}")]
    Mtu { asked: u16, most: u16, name: String },
    #[error("cannot bind a UDP socket to {ip}: {source}")]
    Bind { ip: IpAddr, source: io::Error },
    #[error("cannot set up the udp port: {0}")]
    Os(io::Error),
}
