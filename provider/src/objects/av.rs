//! Address vectors. A map is a table whose indices the application does not rely on.

use std::ffi::{c_char, c_int};
use std::net::IpAddr;
use std::ptr;
use std::sync::Arc;

use barewire::fabric::Address;
use libc::{EINVAL, ENOSYS};

use super::domain::Domain;
use super::{Class, Object, close, head};
use crate::abi::*;
use crate::address;
use crate::c::{self, Out, given};
use crate::domain::AddressVector;
use crate::settings::PEERS;
use crate::status::{Errno, Result, Status, guard, guard_or, only};

pub struct Av {
    pub av: usize,
    /// What `map_addr` points to, if it is shared: each entry's `fi_addr_t`, which is its index.
    _map: Vec<fi_addr_t>,
    pub domain: Arc<Object<Domain>>,
}

impl Class for Av {
    type Head = fid_av;
    const CLASS: usize = FI_CLASS_AV;
}

impl Drop for Av {
    fn drop(&mut self) {
        self.domain.core.with(|state| state.avs.remove(self.av));
    }
}

pub unsafe extern "C" fn open(
    domain: &Object<Domain>,
    attr: Option<&mut fi_av_attr>,
    out: Out<*const Object<Av>>,
    context: Context,
) -> Status {
    guard(|| {
        let attr = given(attr)?;
        require!(
            attr.flags & !(FI_READ | FI_SYMMETRIC) == 0,
            ENOSYS,
            "an address vector takes only FI_READ and FI_SYMMETRIC"
        );
        require!(attr.rx_ctx_bits == 0, ENOSYS, "there are no scalable endpoints");
        require!(
            (0..=FI_AV_TABLE).contains(&attr.r#type),
            EINVAL,
            "there is no type {} of address vector",
            attr.r#type
        );
        // SAFETY: it is null, or a string.
        let (name, writes) = (unsafe { c::text(attr.name) }, attr.flags & FI_READ == 0);
        require!(
            writes || name.is_some(),
            EINVAL,
            "only a named address vector can be opened with FI_READ"
        );
        let av = name
            .as_ref()
            .map_or(Ok(AddressVector::default()), |name| AddressVector::shared(name, writes))?;
        let map: Vec<_> = (0..name.map_or(0, |_| PEERS as u64)).collect();
        if !map.is_empty() {
            attr.map_addr = map.as_ptr();
        }
        if attr.r#type == 0 {
            attr.r#type = FI_AV_TABLE;
        }
        let head = fid_av {
            fid: head::<Av>(context, table!(fi_ops { close: close::<Av> })),
            ops: table!(fi_ops_av { insert, insertsvc, insertsym, remove, lookup, straddr }),
        };
        Object::publish(out, head, |_| {
            let av = domain.core.with(|state| state.avs.insert(av));
            Ok(Av { av, _map: map, domain: domain.hold() })
        })
    })
}

impl Av {
    fn ip(&self) -> IpAddr {
        self.domain.core.home.ip()
    }

    fn resolve(&self, node: &str, service: Option<&str>) -> Result<Address> {
        let found = address::resolve(node, service)?
            .into_iter()
            .find(|it| it.ip().is_ipv4() == self.ip().is_ipv4());
        found.ok_or_else(|| {
            refusal!(libc::EADDRNOTAVAIL, "{node} has no address of the domain's family")
        })
    }

    /// Inserts those of `count` addresses that are good, and says how many were.
    ///
    /// # Safety
    ///
    /// `indices` is null or has room for `count`, and with `FI_SYNC_ERR` the same holds of `errors`.
    unsafe fn insert(
        &self,
        count: usize,
        address: impl Fn(usize) -> Result<Address>,
        indices: *mut fi_addr_t,
        flags: u64,
        errors: *mut c_int,
    ) -> Result<usize> {
        only(flags, FI_MORE | FI_SYNC_ERR)?;
        let insert = |at: &usize| {
            let outcome = address(*at).and_then(|it| {
                require!(
                    it.ip().is_ipv4() == self.ip().is_ipv4(),
                    EINVAL,
                    "{it} is not of the domain's family"
                );
                self.domain.core.with(|state| state.insert_address(self.av, it))
            });
            // SAFETY: the caller's promise.
            unsafe {
                if !indices.is_null() {
                    indices.add(*at).write(outcome.unwrap_or(FI_ADDR_NOTAVAIL));
                }
                if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                    errors.add(*at).write(outcome.err().map_or(0, |it| it.0));
                }
            }
            outcome.is_ok()
        };
        Ok((0..count).filter(insert).count())
    }
}

unsafe extern "C" fn insert(
    av: &Object<Av>,
    array: *const u8,
    count: usize,
    indices: *mut fi_addr_t,
    flags: u64,
    errors: *mut c_int,
) -> Status {
    // SAFETY: each array has `count` elements.
    guard(|| unsafe {
        require!(count == 0 || !array.is_null(), EINVAL, "the addresses are null");
        av.insert(
            count,
            |at| av.domain.info.format().decode_at(array, at, av.ip()),
            indices,
            flags,
            errors,
        )
    })
}

unsafe extern "C" fn insertsvc(
    av: &Object<Av>,
    node: *const c_char,
    service: *const c_char,
    index: *mut fi_addr_t,
    flags: u64,
    errors: *mut c_int,
) -> Status {
    // SAFETY: the arguments mean the same there.
    unsafe { insertsym(av, node, 1, service, 1, index, flags, errors) }
}

/// Inserts each of a run of services, on each of a run of nodes.
unsafe extern "C" fn insertsym(
    av: &Object<Av>,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    indices: *mut fi_addr_t,
    flags: u64,
    errors: *mut c_int,
) -> Status {
    // SAFETY: two are strings, and the arrays have an element for each address.
    guard(|| unsafe {
        let (node, service) = (given(c::text(node))?, c::text(service));
        let address = |at: usize| {
            let node = later_node(&node, at / services)
                .ok_or_else(|| refusal!(EINVAL, "{node} does not end in a number"))?;
            let first = av.resolve(&node, service.as_deref())?;
            if at.is_multiple_of(services) {
                return Ok(first);
            }
            let service = u16::try_from(usize::from(first.service()) + at % services);
            Ok(Address::new(first.ip(), service.map_err(|_| Errno(EINVAL))?))
        };
        av.insert(
            nodes.checked_mul(services).ok_or(Errno(EINVAL))?,
            address,
            indices,
            flags,
            errors,
        )
    })
}

/// The address, or the name that ends in a number, that is `steps` after `node`.
fn later_node(node: &str, steps: usize) -> Option<String> {
    Some(match node.parse() {
        _ if steps == 0 => node.into(),
        Ok(IpAddr::V4(ip)) => {
            IpAddr::V4(ip.to_bits().checked_add(steps.try_into().ok()?)?.into()).to_string()
        }
        Ok(IpAddr::V6(ip)) => {
            IpAddr::V6(ip.to_bits().checked_add(steps as u128)?.into()).to_string()
        }
        Err(_) => {
            let (stem, digits) =
                node.split_at(node.trim_end_matches(|it: char| it.is_ascii_digit()).len());
            format!("{stem}{:01$}", digits.parse::<usize>().ok()?.checked_add(steps)?, digits.len())
        }
    })
}

unsafe extern "C" fn remove(
    av: &Object<Av>,
    indices: *const fi_addr_t,
    count: usize,
    flags: u64,
) -> Status {
    guard(|| {
        only(flags, 0)?;
        // SAFETY: there are that many.
        let indices = unsafe { c::array(indices, count) }?;
        av.domain
            .core
            .with(|state| indices.iter().try_for_each(|&it| state.remove_address(av.av, it)))
    })
}

/// An address that does not fit is cut short, and that is no error.
unsafe extern "C" fn lookup(
    av: &Object<Av>,
    index: fi_addr_t,
    to: *mut u8,
    len: Option<&mut usize>,
) -> Status {
    guard(|| {
        let address = av.domain.core.with(|state| state.avs[av.av].get(index))?;
        // SAFETY: the buffer has that length.
        let _ = unsafe { av.domain.info.format().write(address, to, given(len)?) };
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    av: &Object<Av>,
    from: *const u8,
    to: *mut u8,
    len: Option<&mut usize>,
) -> *const u8 {
    // SAFETY: one is an address, and the other has that length.
    let print = || unsafe {
        let (text, len) = (address::to_text(av.domain.info.format().decode(from).ok()?), len?);
        c::print(to, std::mem::replace(len, text.len() + 1), text.as_bytes());
        Some(to.cast_const())
    };
    guard_or(None, print).unwrap_or(ptr::null())
}

#[cfg(test)]
mod tests {
    #[test]
    fn nodes_count_up_as_addresses_or_by_their_last_digits() {
        let later =
            ["10.0.0.255", "fd00::ffff", "node09", "node"].map(|it| super::later_node(it, 2));
        assert_eq!(
            later.each_ref().map(Option::as_deref),
            [Some("10.0.1.1"), Some("fd00::1:1"), Some("node11"), None]
        );
    }
}
