//! Which port a request means.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Once;

use barewire::fabric::{Address, Location, locate, locations};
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
        Ok(Self::choices(info, settings)?.swap_remove(0))
    }

    /// The domains that suit `info`, the best first, each as the ports that it would try. No list is empty.
    pub fn choices(info: &Info, settings: &Settings) -> Answer<Vec<Vec<Self>>> {
        let apart = |places: Vec<Self>| places.into_iter().map(|it| vec![it]).collect();
        match &settings.ports[..] {
            [] => return Self::by_default(info, "udp").map(apart),
            [spec] if is_anywhere(spec) => {
                return Self::by_default(info, &spec.to_string()).map(apart);
            }
            _ => {}
        }
        let mut mistakes = Vec::new();
        let place = |spec: &PortSpec| {
            if is_anywhere(spec) {
                return Ok(Self::by_default(info, &spec.to_string())?.swap_remove(0));
            }
            Self::of(spec.clone()).inspect_err(|why| mistakes.push(why.clone()))?.suiting(info)
        };
        let (places, reasons): (Vec<_>, Vec<_>) =
            settings.ports.iter().map(place).partition(Result::is_ok);
        if !places.is_empty() {
            return Ok(vec![places.into_iter().flatten().collect()]);
        }
        // libfabric's log is off by default, and programs show no more than that nothing was found.
        static PRINTED: Once = Once::new();
        if !mistakes.is_empty() {
            PRINTED.call_once(|| eprintln!("barewire: FI_BAREWIRE_PORT: {}", mistakes.join("; ")));
        }
        Err(reasons.into_iter().filter_map(Result::err).collect::<Vec<_>>().join("; "))
    }

    /// Whether only one worker can have it.
    pub fn is_exclusive(&self) -> bool {
        !matches!(self.spec.kind(), PortKind::Udp | PortKind::Shm)
    }

    /// Kernel UDP, with the keys of `port`: at the address that `info` implies, or else on each interface.
    /// A spec names its address and interface, so that all requests that mean it give the same one.
    fn by_default(info: &Info, port: &str) -> Answer<Vec<Self>> {
        let spec = |ip: IpAddr, iface: Option<&str>| {
            let text = format!("{port},ip={ip}/{}", if ip.is_ipv4() { 32 } else { 128 });
            let iface = iface.filter(|name| !name.contains([',', '=', '@']));
            let named = iface.and_then(|name| format!("{text},iface={name}").parse().ok());
            named.map_or_else(|| text.parse::<PortSpec>(), Ok).map_err(|why| why.to_string())
        };
        let iface = info.domain_name.as_deref().filter(|name| *name != ANY_PORT);
        let towards = || info.destination.filter(|_| iface.is_none()).and_then(source_towards);
        if let Some(ip) = info.source.map(|it| it.ip()).or_else(towards) {
            let location = Self::of(spec(ip, iface)?)?.location;
            return Ok(vec![
                Self { spec: spec(ip, Some(&location.name))?, location }.suiting(info)?,
            ]);
        }
        let mut places = Vec::<Self>::new();
        for location in locations().map_err(|why| why.to_string())? {
            // Every interface has a link-local IPv6 address, whether or not it is in use.
            let is_link_local = matches!(location.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            if (is_link_local && info.any_ip().is_ipv4())
                || places.iter().any(|it| it.location.name == location.name)
            {
                continue;
            }
            let spec = spec(location.ip, Some(&location.name))?;
            let place =
                if spec.mtu().is_some() { Self::of(spec) } else { Ok(Self { spec, location }) };
            places.extend(place.and_then(|it| it.suiting(info)));
        }
        if places.is_empty() {
            let name = iface.map(|name| format!(" called {name}")).unwrap_or_default();
            return Err(format!(
                "no interface{name} is up with an address that suits {port} and the hints"
            ));
        }
        Ok(places)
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

/// Whether `spec` leaves the address to the provider. A range of services is for a firewall between hosts,
/// so it does not mean the loopback as `udp` by itself does.
fn is_anywhere(spec: &PortSpec) -> bool {
    spec.kind() == PortKind::Udp
        && spec.services().is_some()
        && spec.ip().is_none()
        && spec.iface().is_none()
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
