use core::fmt;
use core::str::FromStr;

/// Where a function is on the PCI bus. It prints as `0000:3b:00.0`.
///
/// It parses from what lspci (`3b:00.0`), lshw (`pci@0000:3b:00.0`), sysfs (a path that ends in the
/// address), libvirt (`pci_0000_3b_00_0`) and DPDK (`0000:3B:00.0`) print.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

/// Text that is not a PCI address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a PCI address such as 0000:3b:00.0 or 3b:00.0")]
#[non_exhaustive]
pub struct BadPciAddress;

impl PciAddress {
    /// The address with these parts, if `device` is below 32 and `function` below 8.
    pub const fn new(domain: u32, bus: u8, device: u8, function: u8) -> Option<Self> {
        if device < 32 && function < 8 {
            Some(Self { domain, bus, device, function })
        } else {
            None
        }
    }

    /// The domain, also called the segment.
    pub const fn domain(self) -> u32 {
        self.domain
    }

    /// The bus number.
    pub const fn bus(self) -> u8 {
        self.bus
    }

    /// The device number on the bus.
    pub const fn device(self) -> u8 {
        self.device
    }

    /// The function number in the device.
    pub const fn function(self) -> u8 {
        self.function
    }

    fn parse(text: &str) -> Option<Self> {
        let name = text.trim().trim_end_matches('/').rsplit('/').next()?;
        let name = match name.split_at_checked(3) {
            Some((prefix, rest)) if prefix.eq_ignore_ascii_case("pci") => {
                rest.strip_prefix(['@', ':', '_', '-'])?
            }
            _ => name,
        };
        let (slot, function) = name.rsplit_once(['.', '_'])?;
        let mut parts = slot.rsplit([':', '_']).map(hex);
        let (device, bus) = (parts.next()??, parts.next()??);
        let domain = parts.next().unwrap_or(Some(0))?;
        let byte = |value: u32| u8::try_from(value).ok();
        Self::new(domain, byte(bus)?, byte(device)?, byte(hex(function)?)?)
            .filter(|_| parts.next().is_none())
    }
}

fn hex(digits: &str) -> Option<u32> {
    let digits = digits.trim();
    u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

impl FromStr for PciAddress {
    type Err = BadPciAddress;

    fn from_str(text: &str) -> Result<Self, BadPciAddress> {
        Self::parse(text).ok_or(BadPciAddress)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn every_tools_spelling_gives_the_same_address() {
        for text in [
            "0000:3b:00.1",
            " 3B:00.1\r\n",
            "3b:0.1",
            "pci@0000:3b:00.1",
            "PCI:0000:3b:00.1",
            "pci_0000_3b_00_1",
            "00000000:3B:00.1",
            "/sys/bus/pci/devices/0000:3b:00.1/",
            "../../devices/pci0000:3a/0000:3a:00.0/0000:3b:00.1",
        ] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:3b:00.1", "{text}");
        }
        assert_eq!("10000:01:1f.7".parse(), Ok(PciAddress::new(0x1_0000, 1, 31, 7).unwrap()));
    }

    #[test]
    fn impossible_addresses_are_refused() {
        for text in
            ["", "eth0", "3b:00", "3b:20.0", "3b:00.8", "100:00.0", "0:0:3b:00.0", "+3:0.0", "pcé"]
        {
            assert_eq!(text.parse::<PciAddress>(), Err(BadPciAddress), "{text}");
        }
    }
}
