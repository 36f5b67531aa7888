//! Addresses, in the formats that C has them in.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use barewire::fabric::Address;
use libc::{AF_INET, AF_INET6, EINVAL, sockaddr_in, sockaddr_in6};

use crate::abi::*;
use crate::c;
use crate::status::{Errno, Result};

const SCHEME: &str = "fi_sockaddr";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A `sockaddr_in` or a `sockaddr_in6`.
    Socket,
    /// Such as `fi_sockaddr_in://10.0.0.2:7000`.
    Text,
}

impl Format {
    pub fn of(addr_format: u32) -> Option<Self> {
        match addr_format {
            FI_FORMAT_UNSPEC | FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6 | FI_SOCKADDR_IP => {
                Some(Self::Socket)
            }
            FI_ADDR_STR => Some(Self::Text),
            _ => None,
        }
    }

    /// libfabric's name for it, on a port that has `ip`.
    pub fn code(self, ip: IpAddr) -> u32 {
        match (self, ip) {
            (Self::Text, _) => FI_ADDR_STR,
            (Self::Socket, IpAddr::V4(_)) => FI_SOCKADDR_IN,
            (Self::Socket, IpAddr::V6(_)) => FI_SOCKADDR_IN6,
        }
    }

    pub fn encode(self, address: Address) -> Vec<u8> {
        let head = |family: i32| [(family as u16).to_ne_bytes(), address.service().to_be_bytes()];
        match (self, address.ip()) {
            (Self::Text, _) => (to_text(address) + "\0").into(),
            (Self::Socket, IpAddr::V4(ip)) => {
                [head(AF_INET).as_flattened(), &ip.octets(), &[0; 8]].concat()
            }
            (Self::Socket, IpAddr::V6(ip)) => {
                [head(AF_INET6).as_flattened(), &[0; 4], &ip.octets(), &[0; 4]].concat()
            }
        }
    }

    /// # Safety
    ///
    /// `start` is null, or points to a string or a whole `sockaddr`, as the format has it.
    pub unsafe fn decode(self, start: *const u8) -> Result<Address> {
        require!(!start.is_null(), EINVAL, "the address is null");
        // SAFETY: the caller's promise, and the family says how long a `sockaddr` is.
        unsafe {
            if self == Self::Text {
                let text = CStr::from_ptr(start.cast()).to_string_lossy();
                let found = from_text(&text).and_then(|it| it.parse().ok());
                return found.ok_or_else(|| {
                    refusal!(EINVAL, "{text:?} is not like {SCHEME}_in://10.0.0.2:7000")
                });
            }
            match start.cast::<u16>().read_unaligned().into() {
                AF_INET => {
                    let it = start.cast::<sockaddr_in>().read_unaligned();
                    let ip = Ipv4Addr::from(u32::from_be(it.sin_addr.s_addr));
                    Ok(Address::new(ip.into(), u16::from_be(it.sin_port)))
                }
                AF_INET6 => {
                    let it = start.cast::<sockaddr_in6>().read_unaligned();
                    let ip = Ipv6Addr::from(it.sin6_addr.s6_addr);
                    Ok(Address::new(ip.into(), u16::from_be(it.sin6_port)))
                }
                family => Err(refusal!(EINVAL, "the address is of family {family}, not IP")),
            }
        }
    }

    /// As [`decode`](Self::decode), for an address whose length is known.
    pub fn parse(self, bytes: &[u8]) -> Result<Address> {
        let padded = [bytes, &[0; size_of::<sockaddr_in6>()]].concat();
        // SAFETY: the zeros end any string, and make up any `sockaddr`.
        unsafe { self.decode(padded.as_ptr()) }
    }

    /// The `index`th address of an array, on a port that has `ip`.
    ///
    /// # Safety
    ///
    /// `array` has that many `sockaddr`s of the port's family, or pointers to strings. If there is
    /// only one string, it may be there itself, as programs that pass on `fi_getname`'s have it.
    pub unsafe fn decode_at(self, array: *const u8, index: usize, ip: IpAddr) -> Result<Address> {
        // SAFETY: the caller's promise. No pointer has the bytes that such a string starts with.
        unsafe {
            self.decode(match self {
                Self::Socket if ip.is_ipv4() => array.add(index * size_of::<sockaddr_in>()),
                Self::Socket => array.add(index * size_of::<sockaddr_in6>()),
                Self::Text if index == 0 && SCHEME.as_bytes().starts_with(c::array(array, 8)?) => {
                    array
                }
                Self::Text => array.cast::<*const u8>().add(index).read_unaligned(),
            })
        }
    }

    /// Writes as much of `address` as fits in `len` bytes, and sets `len` to the bytes of all of it.
    ///
    /// # Safety
    ///
    /// `to` is null, or has `len` bytes to write.
    pub unsafe fn write(self, address: Address, to: *mut u8, len: &mut usize) -> Result {
        let bytes = self.encode(address);
        // SAFETY: the caller's promise.
        let written = unsafe { c::fill(to, *len, &bytes) };
        *len = bytes.len();
        if written == bytes.len() { Ok(()) } else { Err(Errno(FI_ETOOSMALL)) }
    }
}

pub fn to_text(address: Address) -> String {
    format!("{SCHEME}_in{}://{address}", if address.ip().is_ipv4() { "" } else { "6" })
}

/// The `NODE:SERVICE` of an address in the text format.
fn from_text(text: &str) -> Option<&str> {
    let (family, rest) = text.trim().strip_prefix(SCHEME)?.split_once("://")?;
    ["", "_in", "_in6", "_ip"].contains(&family).then(|| rest.split(['/', '?']).next())?
}

/// Looks up a node and a service. The node may instead be a whole address in the text format.
pub fn resolve(
    node: &str,
    service: Option<&str>,
) -> std::result::Result<Vec<Address>, barewire::Error> {
    match from_text(node) {
        Some(whole) => barewire::fabric::resolve(whole),
        None => barewire::fabric::resolve(&format!("{node}:{}", service.unwrap_or("0"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_each_format() {
        for address in ["10.0.0.2:7000", "[fd00::2]:1"].map(|it| it.parse().unwrap()) {
            for format in [Format::Socket, Format::Text] {
                let bytes = format.encode(address);
                // SAFETY: the bytes are a whole address.
                let decoded = unsafe { format.decode_at(bytes.as_ptr(), 0, address.ip()) };
                assert_eq!(decoded, Ok(address));
            }
        }
    }

    #[test]
    fn a_spoilt_address_is_refused_or_survives_printing() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..50_000 {
            let format = [Format::Socket, Format::Text][random.usize(..2)];
            let address = ["10.0.0.2:7000", "[2001:db8::2]:1"][random.usize(..2)];
            let mut bytes = format.encode(address.parse().unwrap());
            for _ in 0..random.usize(1..4) {
                let (at, other) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
                match random.u8(..3) {
                    0 => bytes[at] = random.u8(..),
                    1 => bytes.insert(at, bytes[other]),
                    _ => bytes.truncate(at + 1),
                }
            }
            if let Ok(address) = format.parse(&bytes) {
                assert_eq!(format.parse(&format.encode(address)), Ok(address));
                taken += 1;
            }
        }
        assert!((5000..45_000).contains(&taken), "{taken}");
    }

    #[test]
    fn the_text_format_is_libfabrics() {
        assert_eq!(to_text("[::1]:9".parse().unwrap()), "fi_sockaddr_in6://[::1]:9");
        assert_eq!(from_text("fi_sockaddr://10.0.0.2:7?qos=3"), Some("10.0.0.2:7"));
        assert_eq!(from_text("fi_sockaddr_ib://[fe80::1]:1"), None);
    }
}
