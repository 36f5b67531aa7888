//! Addresses, in the formats that C has them in.
//!
//! Each format carries an address's secret. Text has it as a parameter. A `sockaddr` has it in its eight
//! spare bytes, which are `sin_zero`, or `sin6_flowinfo` and `sin6_scope_id`. The first of those is a
//! marker, since programs that fill in a `sockaddr` may leave anything there.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use barewire::fabric::Address;
use libc::{AF_INET, AF_INET6, EINVAL, sockaddr_in, sockaddr_in6};

use crate::abi::*;
use crate::c;
use crate::status::{Errno, Result};

const SCHEME: &str = "fi_sockaddr";
/// Where an address's bytes have its secret.
const SECRET: Range<usize> = 20..27;

/// The secret of `address`, which has 56 bits, or 0 if it has none.
pub fn secret_of(address: Address) -> u64 {
    address.to_bytes()[SECRET].iter().rfold(0, |secret, &byte| secret << 8 | u64::from(byte))
}

fn with_secret(address: Address, secret: u64) -> Address {
    let mut bytes = address.to_bytes();
    bytes[SECRET].copy_from_slice(&secret.to_le_bytes()[..SECRET.len()]);
    Address::from_bytes(&bytes).unwrap_or(address)
}

/// It is never 0, 0xff or text, and changes if a program steps from one service to the next.
fn marker(address: Address) -> u64 {
    0x80 | u64::from(address.service() % 127)
}

fn to_spare(address: Address) -> [u8; 8] {
    let secret = secret_of(address);
    if secret == 0 { [0; 8] } else { (secret << 8 | marker(address)).to_le_bytes() }
}

fn from_spare(ip: IpAddr, service: u16, spare: [u8; 8]) -> Address {
    let (address, spare) = (Address::new(ip, u16::from_be(service)), u64::from_le_bytes(spare));
    if spare & 0xff == marker(address) { with_secret(address, spare >> 8) } else { address }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A `sockaddr_in` or a `sockaddr_in6`.
    Socket,
    /// Such as `fi_sockaddr_in://10.0.0.2:7000`, which `?secret=` and a hexadecimal number may follow.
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
        let spare = to_spare(address);
        match (self, address.ip()) {
            (Self::Text, _) => (to_text(address) + "\0").into(),
            (Self::Socket, IpAddr::V4(ip)) => {
                [head(AF_INET).as_flattened(), &ip.octets(), &spare].concat()
            }
            (Self::Socket, IpAddr::V6(ip)) => {
                [head(AF_INET6).as_flattened(), &spare[..4], &ip.octets(), &spare[4..]].concat()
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
                let found = from_text(&text)
                    .and_then(|(it, secret)| Some(with_secret(it.parse().ok()?, secret)));
                return found.ok_or_else(|| {
                    refusal!(EINVAL, "{text:?} is not like {SCHEME}_in://10.0.0.2:7000")
                });
            }
            match start.cast::<u16>().read_unaligned().into() {
                AF_INET => {
                    let it = start.cast::<sockaddr_in>().read_unaligned();
                    let ip = Ipv4Addr::from(u32::from_be(it.sin_addr.s_addr));
                    Ok(from_spare(ip.into(), it.sin_port, it.sin_zero))
                }
                AF_INET6 => {
                    let it = start.cast::<sockaddr_in6>().read_unaligned();
                    let ip = Ipv6Addr::from(it.sin6_addr.s6_addr);
                    let halves = [it.sin6_flowinfo, it.sin6_scope_id].map(u32::to_ne_bytes);
                    Ok(from_spare(
                        ip.into(),
                        it.sin6_port,
                        std::array::from_fn(|at| halves[at / 4][at % 4]),
                    ))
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
    let family = if address.ip().is_ipv4() { "in" } else { "in6" };
    match secret_of(address) {
        0 => format!("{SCHEME}_{family}://{address}"),
        secret => format!("{SCHEME}_{family}://{address}?secret={secret:014x}"),
    }
}

/// The `NODE:SERVICE` of an address in the text format, and its secret.
fn from_text(text: &str) -> Option<(&str, u64)> {
    let (family, rest) = text.trim().strip_prefix(SCHEME)?.split_once("://")?;
    ["", "_in", "_in6", "_ip"].contains(&family).then_some(())?;
    let secret = rest.split(['?', '&']).skip(1).find_map(|it| it.strip_prefix("secret="));
    let secret = secret.map_or(Some(0), |it| u64::from_str_radix(it, 16).ok())?;
    Some((rest.split(['/', '?']).next()?, secret))
}

/// Looks up a node and a service. The node may instead be a whole address in the text format.
pub fn resolve(
    node: &str,
    service: Option<&str>,
) -> std::result::Result<Vec<Address>, barewire::Error> {
    match from_text(node) {
        Some((whole, secret)) => Ok(barewire::fabric::resolve(whole)?
            .into_iter()
            .map(|it| with_secret(it, secret))
            .collect()),
        None => barewire::fabric::resolve(&format!("{node}:{}", service.unwrap_or("0"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_each_format() {
        for address in ["10.0.0.2:7000", "[fd00::2]:1"].map(|it| it.parse().unwrap()) {
            let formats = [Format::Socket, Format::Text];
            for (format, secret) in
                formats.into_iter().flat_map(|it| [(it, 0), (it, 0xfe_dcba_9876_5432)])
            {
                let bytes = format.encode(with_secret(address, secret));
                // SAFETY: the bytes are a whole address.
                let decoded = unsafe { format.decode_at(bytes.as_ptr(), 0, address.ip()) };
                assert_eq!(decoded.map(|it| (it, secret_of(it))), Ok((address, secret)));
            }
        }
    }

    #[test]
    fn what_a_program_leaves_in_the_spare_bytes_is_no_secret() {
        let mut bytes = Format::Socket.encode("10.0.0.2:7000".parse().unwrap());
        for filler in [1, b'a', 0xa5, 0xcc, 0xff] {
            bytes[8..].fill(filler);
            assert_eq!(Format::Socket.parse(&bytes).map(secret_of), Ok(0));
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
        assert_eq!(from_text("fi_sockaddr://10.0.0.2:7?qos=3"), Some(("10.0.0.2:7", 0)));
        assert_eq!(from_text("fi_sockaddr://10.0.0.2:7?qos=3&secret=1f"), Some(("10.0.0.2:7", 31)));
        assert_eq!(from_text("fi_sockaddr_ib://[fe80::1]:1"), None);
    }
}
