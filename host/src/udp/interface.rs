//! Choosing one of this host's addresses.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr};
use std::{fs, io, ptr};

use super::Error;
use super::address::RawAddress;
use super::device::{Devices, Reach};

/// Where a port is.
pub(super) struct Home {
    /// What its sockets are bound to: `ip`, or the unspecified address.
    pub bound: IpAddr,
    pub ip: IpAddr,
    pub name: String,
    /// The interface's index, which link-local addresses need.
    pub scope: u32,
    pub mtu: u16,
    /// Every address of this host.
    pub host: Vec<IpAddr>,
}

/// An interface, with one of its addresses if it has any.
struct Entry {
    /// The interface's name, or the address's label, such as `eth0:1`.
    name: String,
    ip: Option<IpAddr>,
    is_up: bool,
    is_loopback: bool,
    has_carrier: bool,
    reach: Reach,
    /// The place of its interface among the default routes of its IP version.
    default_route: Option<usize>,
}

impl Entry {
    fn interface(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    /// The lower, the likelier that other hosts reach the address.
    fn rank(&self) -> impl Ord + use<> {
        let is_link_local = match self.ip {
            Some(IpAddr::V4(ip)) => ip.is_link_local(),
            Some(IpAddr::V6(ip)) => ip.is_unicast_link_local(),
            None => false,
        };
        // An interface with a default route leads somewhere, whatever it is.
        let reach = if self.default_route.is_some() { Reach::Network } else { self.reach };
        let link = (!self.is_up, self.is_loopback, !self.has_carrier, reach);
        let is_ipv6 = self.ip.is_some_and(|ip| ip.is_ipv6());
        (link, is_link_local, is_ipv6, self.default_route.unwrap_or(usize::MAX))
    }
}

fn entries(devices: &Devices) -> io::Result<Vec<Entry>> {
    let mut list = ptr::null_mut();
    // SAFETY: `list` is a place for the result.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let (mut entries, mut next) = (Vec::new(), list);
    // SAFETY: the list, its names and its addresses stay valid until it is freed, last of all.
    unsafe {
        while let Some(node) = next.as_ref() {
            let has = |flag: i32| node.ifa_flags & flag as u32 != 0;
            entries.push(Entry {
                name: CStr::from_ptr(node.ifa_name).to_string_lossy().into_owned(),
                ip: RawAddress::read(node.ifa_addr).map(|address| address.ip()),
                is_up: has(libc::IFF_UP),
                is_loopback: has(libc::IFF_LOOPBACK),
                has_carrier: has(libc::IFF_LOWER_UP),
                reach: Reach::Network,
                default_route: None,
            });
            next = node.ifa_next;
        }
        libc::freeifaddrs(list);
    }
    let defaults = [false, true].map(default_interfaces);
    for entry in &mut entries {
        let Some(ip) = entry.ip else { continue };
        let defaults = &defaults[usize::from(ip.is_ipv6())];
        entry.default_route = defaults.iter().position(|it| it == entry.interface());
        entry.reach = devices.reach(entry.interface());
    }
    Ok(entries)
}

/// The interfaces of the default routes, which the kernel lists by their metrics.
fn default_interfaces(is_ipv6: bool) -> Vec<String> {
    let table = if is_ipv6 { "ipv6_route" } else { "route" };
    let routes = fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap_or_default();
    let interface = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00", .., name] if is_ipv6 => Some(name.into()),
        [name, "00000000", _, _, _, _, _, "00000000", ..] if !is_ipv6 => Some(name.into()),
        _ => None,
    };
    routes.lines().filter_map(interface).collect()
}

/// Each address of an interface that is up, with the interface's name and MTU, the best first.
pub(super) fn usable() -> io::Result<Vec<(String, IpAddr, u16)>> {
    let devices = Devices::new()?;
    let mut entries = entries(&devices)?;
    entries.retain(|entry| entry.is_up);
    entries.sort_by_key(Entry::rank);
    let describe = |it: Entry| Some((it.ip?, devices.mtu(it.interface()).ok()?, it.name));
    Ok(entries.into_iter().filter_map(describe).map(|(ip, mtu, name)| (name, ip, mtu)).collect())
}

fn bits(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 32 } else { 128 }
}

fn is_in(ip: IpAddr, (subnet, prefix): (IpAddr, u8)) -> bool {
    let shared = match (ip, subnet) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    shared >= prefix.into()
}

fn list(items: impl Iterator<Item = String>) -> String {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items.dedup();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

impl Home {
    pub fn find(ip: Option<(IpAddr, u8)>, iface: Option<&str>) -> Result<Self, Error> {
        let devices = Devices::new().map_err(Error::Os)?;
        let entries = entries(&devices).map_err(Error::Os)?;
        let ip = ip.or(iface.is_none().then_some((Ipv4Addr::LOCALHOST.into(), 32)));
        let (entry, ip, bound) = choose(&entries, ip, iface)?;
        let scope = devices.index(entry.interface()).map_err(Error::Os)?;
        let mtu = devices.mtu(entry.interface()).map_err(Error::Os)?;
        let host = entries.iter().filter_map(|entry| entry.ip).collect();
        Ok(Self { bound, ip, name: entry.name.clone(), scope, mtu, host })
    }
}

/// The interface, the address to give out, and the address to bind.
fn choose<'a>(
    entries: &'a [Entry],
    wanted: Option<(IpAddr, u8)>,
    iface: Option<&str>,
) -> Result<(&'a Entry, IpAddr, IpAddr), Error> {
    let is_named = |it: &&Entry| iface.is_none_or(|name| name == it.name || name == it.interface());
    let named = || entries.iter().filter(is_named);
    if let (Some(name), None) = (iface, named().next()) {
        let known = list(entries.iter().map(|entry| entry.name.clone()));
        return Err(Error::NoInterface { name: name.into(), known });
    }
    let asked = wanted.map(|(ip, _)| ip);
    let wildcard =
        wanted.filter(|&(ip, prefix)| ip.is_unspecified() && prefix == bits(ip)).and(asked);
    let subnet = wildcard.map(|ip| (ip, 0)).or(wanted);
    // The loopback has all of 127/8, though it lists one address.
    let looped =
        asked.filter(|ip| matches!(ip, IpAddr::V4(ip) if ip.is_loopback() && ip.octets()[3] != 0));
    let best = named()
        .filter_map(|entry| Some((entry, looped.filter(|_| entry.is_loopback).or(entry.ip)?)))
        .filter(|&(_, ip)| subnet.is_none_or(|subnet| is_in(ip, subnet)))
        .min_by_key(|&(entry, ip)| {
            (Some(ip) != asked, iface.is_some_and(|name| name != entry.name), entry.rank())
        });
    match best.map(|(entry, _)| entry).or(iface.and(named().next())) {
        Some(entry) if !entry.is_up => return Err(Error::Down { name: entry.interface().into() }),
        _ => {}
    }
    best.map(|(entry, ip)| (entry, ip, wildcard.unwrap_or(ip))).ok_or_else(|| {
        let owner = iface.map_or("no interface has an".into(), |name| format!("{name} has no"));
        let wanted = match wanted {
            Some((ip, prefix)) => format!("{owner} address in {ip}/{prefix}"),
            None => format!("{owner} address"),
        };
        let known =
            list(entries.iter().filter_map(|it| Some(format!("{} on {}", it.ip?, it.name))));
        Error::NoAddress { wanted, known }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(ip: Option<&str>, iface: Option<&str>) -> String {
        let entries = [
            ("lo", "127.0.0.1"),
            ("lo", "::1"),
            ("ib0", "fe80::7"),
            ("ib0", "fd00::7"),
            ("ib0", "10.1.0.7"),
            ("ib0", "10.1.0.8"),
            ("eth0", "10.0.0.7"),
            ("bare", ""),
            ("off", "10.2.0.7"),
            ("eth0:1", "10.3.0.7"),
        ]
        .map(|(name, ip)| Entry {
            name: name.into(),
            ip: ip.parse().ok(),
            is_up: name != "off",
            is_loopback: name == "lo",
            has_carrier: true,
            reach: Reach::Network,
            default_route: name.starts_with("eth0").then_some(0),
        });
        let ip = ip
            .and_then(|it| it.split_once('/'))
            .map(|(ip, bits)| (ip.parse().unwrap(), bits.parse().unwrap()));
        match choose(&entries, ip, iface) {
            Ok((entry, ip, bound)) => format!("{} {ip} {bound}", entry.name),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_address_is_picked_by_itself_by_subnet_or_by_interface() {
        assert_eq!(pick(Some("10.1.0.8/24"), None), "ib0 10.1.0.8 10.1.0.8");
        assert_eq!(pick(Some("10.1.0.0/24"), None), "ib0 10.1.0.7 10.1.0.7");
        assert_eq!(pick(Some("0.0.0.0/0"), None), "eth0 10.0.0.7 10.0.0.7");
        assert_eq!(pick(Some("0.0.0.0/32"), None), "eth0 10.0.0.7 0.0.0.0");
        assert_eq!(pick(Some("::/0"), None), "ib0 fd00::7 fd00::7");
        assert_eq!(pick(Some("127.0.0.9/32"), None), "lo 127.0.0.9 127.0.0.9");
        assert_eq!(pick(Some("127.0.0.0/8"), None), "lo 127.0.0.1 127.0.0.1");
        assert_eq!(pick(None, Some("ib0")), "ib0 10.1.0.7 10.1.0.7");
        assert_eq!(pick(None, Some("eth0:1")), "eth0:1 10.3.0.7 10.3.0.7");
        assert_eq!(pick(Some("10.3.0.0/24"), Some("eth0")), "eth0:1 10.3.0.7 10.3.0.7");
    }

    #[test]
    fn a_choice_that_cannot_be_met_says_what_there_is() {
        assert_eq!(
            pick(None, Some("eth1")),
            "there is no interface eth1; this host has bare, eth0, eth0:1, ib0, lo, off"
        );
        assert_eq!(pick(Some("10.2.0.0/24"), None), "off is down; run ip link set off up");
        assert!(
            pick(None, Some("bare"))
                .starts_with("bare has no address; this host has 10.0.0.7 on eth0,")
        );
        assert!(
            pick(Some("10.1.0.0/24"), Some("eth0"))
                .starts_with("eth0 has no address in 10.1.0.0/24;")
        );
        assert!(
            pick(Some("10.9.0.1/32"), None)
                .starts_with("no interface has an address in 10.9.0.1/32;")
        );
    }
}
