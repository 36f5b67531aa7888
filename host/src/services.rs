//! Picking a service from a range, and looking one up by name.

use std::ffi::CString;
use std::ops::RangeInclusive;
use std::{mem, ptr};

use barewire_net::datagram::OpenError;

/// Goes round a range of services, so that one that has just closed is the last to be used again.
pub(crate) struct Picker {
    range: RangeInclusive<u16>,
    next: u16,
}

impl Picker {
    /// `seed` decides where it starts, so that processes which start together seldom collide.
    pub fn new(range: RangeInclusive<u16>, seed: u64) -> Self {
        let next = range.start() + (seed % range.len().max(1) as u64) as u16;
        Self { range, next }
    }

    /// Tries `open` on each service in turn, until one is not in use.
    pub fn pick<T>(
        &mut self,
        mut open: impl FnMut(u16) -> Result<T, OpenError>,
    ) -> Result<T, OpenError> {
        let (first, last) = self.range.clone().into_inner();
        let mut failure = OpenError::NoneFree { first, last };
        for _ in self.range.clone() {
            let service = self.next;
            self.next = if service == last { first } else { service + 1 };
            match open(service) {
                Err(OpenError::InUse(_)) => {}
                Err(why @ OpenError::Privileged(_)) => failure = why,
                outcome => return outcome,
            }
        }
        Err(failure)
    }
}

/// The number of the UDP service that this host calls `name`.
pub fn service_named(name: &str) -> Option<u16> {
    // The C library would read a number that is too large modulo 65536.
    let name = CString::new(name).ok().filter(|_| name.contains(char::is_alphabetic))?;
    // SAFETY: zeros are valid hints. A call that succeeds gives a list whose first entry has an address
    // of the family that was asked for, and the list is freed last.
    unsafe {
        let (ai_family, ai_socktype) = (libc::AF_INET, libc::SOCK_DGRAM);
        let hints = libc::addrinfo { ai_family, ai_socktype, ..mem::zeroed() };
        let mut list = ptr::null_mut();
        (libc::getaddrinfo(ptr::null(), name.as_ptr(), &hints, &mut list) == 0).then(|| {
            let port = (*list).ai_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_port;
            libc::freeaddrinfo(list);
            u16::from_be(port)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_one_free_service_is_found_from_any_start() {
        for seed in 0..12 {
            let mut picker = Picker::new(65_530..=65_535, seed);
            let only = |free| move |it| (it == free).then_some(it).ok_or(OpenError::InUse(it));
            assert_eq!(picker.pick(only(65_533)), Ok(65_533));
            assert_eq!(picker.pick(Ok), Ok(65_534));
            assert_eq!(
                picker.pick(only(1)),
                Err(OpenError::NoneFree { first: 65_530, last: 65_535 })
            );
        }
    }

    #[test]
    fn what_is_no_services_name_has_no_number() {
        assert_eq!(["70000", "-1", "", "no such service", "a\0b"].map(service_named), [None; 5]);
    }
}
