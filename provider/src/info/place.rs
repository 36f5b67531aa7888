//! Which port a request means.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use barewire::fabric::{Address, Location, locate};
use barewire::{PortKind, PortSpec};

use super::{Answer, Info};
use crate::abi::*;
use crate::address;
use crate::settings::Settings;

/// The name of a domain that will be on whichever of several ports is free.
pub const ANY_PORT: &str = "any";

pub struct Place {
    pub spec: PortSpec,
    pub location: Location,
}

impl Place {
    /// The ports that suit `info`, in the order to try them. There is at least one.
    pub fn all(info: &Info, settings: &Settings) -> Answer<Vec<Self>> {
        if settings.ports.is_empty() {
            return Ok(vec![Self::by_default(info)?]);
        }
        let tried = settings.ports.iter().map(|spec| Self::of(spec.clone())?.suiting(info));
        let (places, reasons): (Vec<_>, Vec<_>) = tried.partition(Result::is_ok);
        if places.is_empty() {
            return Err(reasons.into_iter().filter_map(Result::err).collect::<Vec<_>>().join("; "));
        }
        places.into_iter().collect()
    }

    /// Whether only one worker can have it.
    pub fn is_exclusive(&self) -> bool {
        !matches!(self.spec.kind(), PortKind::Udp | PortKind::Shm)
    }

    /// Kernel UDP. Its spec names the address, so that all requests that mean it give the same one.
    fn by_default(info: &Info) -> Answer<Self> {
        let parse = |text: String| Self::of(text.parse().map_err(|why| format!("{why}"))?);
        let at = |ip: IpAddr| parse(format!("udp,ip={ip}/{}", if ip.is_ipv4() { 32 } else { 128 }));
        let iface = info.domain_name.as_ref().filter(|name| !name.contains([',', '=']));
        let ip = match (info.source, iface, info.destination.and_then(source_towards)) {
            (Some(source), ..) => source.ip(),
            (_, None, Some(ip)) => ip,
            _ => {
                let iface = iface.map(|name| format!(",iface={name}")).unwrap_or_default();
                parse(format!("udp,ip={}/0{iface}", info.any_ip()))?.location.ip
            }
        };
        at(ip)?.suiting(info)
    }

    fn of(spec: PortSpec) -> Answer<Self> {
        Ok(Self { location: locate(&spec).map_err(|why| why.to_string())?, spec })
    }

    fn suiting(self, info: &Info) -> Answer<Self> {
        let Location { name, ip, .. } = &self.location;
        let is_family_free = info.source.or(info.destination).is_none()
            && ![FI_SOCKADDR_IN, FI_SOCKADDR_IN6].contains(&info.addr_format);
        let source = info.source.map(|it| it.ip()).filter(|it| !it.is_unspecified());
        if let Some(wanted) = info.domain_name.as_ref().filter(|it| *it != name && *it != ANY_PORT)
        {
            Err(format!("the domain of {} is {name}, not {wanted}", self.spec))
        } else if !is_family_free && ip.is_ipv4() != info.any_ip().is_ipv4() {
            Err(format!("{} has {ip}, which is of another family", self.spec))
        } else if let Some(wanted) = source.filter(|it| it != ip) {
            Err(format!("{} has {ip}, not {wanted}", self.spec))
        } else {
            Ok(self)
        }
    }
}

/// The address that the kernel would send from. Connecting a UDP socket sends nothing.
fn source_towards(to: Address) -> Option<IpAddr> {
    let any: IpAddr = if to.ip().is_ipv4() { [0; 4].into() } else { [0u16; 8].into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(SocketAddr::new(to.ip(), to.service().max(1))).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Puts the address that `node` and `service` name into `hints`.
pub fn look_up(
    hints: &mut Info,
    node: Option<&str>,
    service: Option<&str>,
    flags: u64,
) -> Answer<()> {
    let is_source = flags & FI_SOURCE != 0;
    if node.or(service).is_none() {
        return Ok(());
    }
    let is_numeric = |node: &&str| node.contains("://") || node.parse::<IpAddr>().is_ok();
    if let Some(node) = node.filter(|node| flags & FI_NUMERICHOST != 0 && !is_numeric(node)) {
        return Err(format!("{node:?} is not a numeric address"));
    }
    let other = if is_source { hints.destination } else { hints.source };
    let is_ipv4 = match hints.addr_format {
        FI_SOCKADDR_IN => Some(true),
        FI_SOCKADDR_IN6 => Some(false),
        _ => other.map(|it| it.ip().is_ipv4()),
    };
    let unnamed = match (is_source, is_ipv4 == Some(false)) {
        (true, false) => "0.0.0.0",
        (true, true) => "::",
        (false, false) => "127.0.0.1",
        (false, true) => "::1",
    };
    let node = node.unwrap_or(unnamed);
    let found = address::resolve(node, service).map_err(|why| why.to_string())?;
    let found =
        found.into_iter().filter(|it| is_ipv4.is_none_or(|wanted| wanted == it.ip().is_ipv4()));
    let best = found.min_by_key(|it| it.ip().is_ipv6());
    let best =
        best.ok_or_else(|| format!("{node} has no address of the family that is asked for"))?;
    *(if is_source { &mut hints.source } else { &mut hints.destination }) = Some(best);
    Ok(())
}
