//! An `fi_info` as a value, with its parts.

use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr};
use std::ptr;

use barewire::fabric::Address;

use crate::abi::*;
use crate::address::Format;
use crate::status::{Errno, Result};
use crate::{c, host, settings};

/// The bytes of the longest `auth_key`.
pub const MAX_KEY: usize = 4096;

/// The pointers in its attributes are never followed.
#[derive(Clone, Default)]
pub struct Info {
    pub caps: u64,
    pub addr_format: u32,
    pub source: Option<Address>,
    pub destination: Option<Address>,
    pub handle: usize,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
    pub fabric: fi_fabric_attr,
    /// The `auth_key` of each, or no bytes.
    pub endpoint_key: Vec<u8>,
    pub domain_key: Vec<u8>,
    pub domain_name: Option<String>,
    pub fabric_name: Option<String>,
    /// libfabric fills this in for `fi_getinfo`, but not for a request for a connection.
    pub provider_name: Option<String>,
}

// SAFETY: no pointer in it is followed.
unsafe impl Send for Info {}
// SAFETY: as for `Send`.
unsafe impl Sync for Info {}

/// The bytes of `fi_domain_attr` that every release has.
const OLDEST_DOMAIN: usize = offset_of!(fi_domain_attr, max_ep_auth_key);

impl Info {
    /// What is null is read as zeros, which as hints ask for nothing.
    ///
    /// # Safety
    ///
    /// `info` is null, or points to an `fi_info`.
    pub unsafe fn read(info: *const fi_info) -> Result<Self> {
        // SAFETY: the caller's promise, which covers the parts.
        unsafe {
            let info = c::read_start(info, usize::MAX);
            let format = Format::of(info.addr_format);
            let format = format.ok_or_else(|| {
                refusal!(
                    libc::EINVAL,
                    "address format {} is not a socket address or text",
                    info.addr_format
                )
            })?;
            let address = |it: *mut u8| (!it.is_null()).then(|| format.decode(it)).transpose();
            let domain = c::read_start(info.domain_attr, OLDEST_DOMAIN);
            let fabric = c::read_start(info.fabric_attr, usize::MAX);
            let ep = c::read_start(info.ep_attr, usize::MAX);
            let key = |start: usize, len: usize| -> Result<Vec<u8>> {
                require!(len <= MAX_KEY, libc::EINVAL, "an auth_key has at most {MAX_KEY} bytes");
                let len = if start == 0 { 0 } else { len };
                Ok(c::array(ptr::with_exposed_provenance(start), len)?.into())
            };
            Ok(Self {
                caps: info.caps,
                addr_format: info.addr_format,
                source: address(info.src_addr)?,
                destination: address(info.dest_addr)?,
                handle: info.handle,
                tx: c::read_start(info.tx_attr, usize::MAX),
                rx: c::read_start(info.rx_attr, usize::MAX),
                endpoint_key: key(ep.auth_key, ep.auth_key_size)?,
                domain_key: key(domain.auth_key, domain.auth_key_size)?,
                ep,
                domain_name: c::text(domain.name),
                fabric_name: c::text(fabric.name),
                provider_name: c::text(fabric.prov_name),
                domain,
                fabric,
            })
        }
    }

    /// The job key of an endpoint that has this `fi_info`, in a domain that has `domain`, if either has an
    /// `auth_key`. Peers must have `FI_BAREWIRE_JOB_KEY` too.
    pub fn job_key(&self, domain: &Self) -> Result<Option<Vec<u8>>> {
        let keys = [&self.endpoint_key, &domain.domain_key, &self.domain_key];
        let (key, settings) = (keys.into_iter().find(|it| !it.is_empty()), settings::get()?);
        Ok(key.map(|key| [settings.job_key.as_bytes(), key].concat()))
    }

    pub fn format(&self) -> Format {
        Format::of(self.addr_format).unwrap_or(Format::Socket)
    }

    /// The address that stands for any of its family.
    pub fn any_ip(&self) -> IpAddr {
        let known = self.source.or(self.destination).map(|it| it.ip().is_ipv6());
        match known.unwrap_or(self.addr_format == FI_SOCKADDR_IN6) {
            true => IpAddr::V6(0.into()),
            false => Ipv4Addr::UNSPECIFIED.into(),
        }
    }

    /// Makes an `fi_info` for `fi_freeinfo` to free, in front of `list`. If that fails, it frees `list`.
    ///
    /// # Safety
    ///
    /// `list` is null, or came from this function.
    pub unsafe fn prepend_to(&self, list: *mut fi_info) -> Result<*mut fi_info> {
        let host = host::get();
        let encode =
            |it: Option<Address>| it.map(|it| self.format().encode(it)).unwrap_or_default();
        let name =
            |it: &Option<String>| it.clone().map(|it| it + "\0").unwrap_or_default().into_bytes();
        let parts = [
            encode(self.source),
            encode(self.destination),
            name(&self.domain_name),
            name(&self.fabric_name),
            name(&self.provider_name),
            self.endpoint_key.clone(),
            self.domain_key.clone(),
        ];
        // SAFETY: libfabric allocates each part at the size that it knows, and frees it with `free`.
        unsafe {
            let Some(info) = (host.dupinfo)(ptr::null()).as_mut() else {
                (host.freeinfo)(list);
                return Err(Errno(libc::ENOMEM));
            };
            let copies = parts.each_ref().map(|bytes| {
                let copy = if bytes.is_empty() {
                    ptr::null_mut()
                } else {
                    libc::malloc(bytes.len()).cast()
                };
                c::fill(copy, bytes.len(), bytes);
                copy
            });
            (info.next, info.handle) = (list, self.handle);
            (info.caps, info.addr_format) = (self.caps, self.addr_format);
            (info.src_addr, info.src_addrlen) = (copies[0], parts[0].len());
            (info.dest_addr, info.dest_addrlen) = (copies[1], parts[1].len());
            (*info.tx_attr, *info.rx_attr) = (self.tx, self.rx);
            *info.ep_attr = fi_ep_attr { auth_key: copies[5].expose_provenance(), ..self.ep };
            let domain = fi_domain_attr {
                name: copies[2].cast(),
                auth_key: copies[6].expose_provenance(),
                ..self.domain
            };
            let len = if host.version >= version(2, 6) { usize::MAX } else { OLDEST_DOMAIN };
            c::write_start(info.domain_attr, len, &domain);
            *info.fabric_attr = fi_fabric_attr {
                name: copies[3].cast(),
                prov_name: copies[4].cast(),
                ..self.fabric
            };
            if copies.iter().zip(&parts).any(|(copy, bytes)| copy.is_null() && !bytes.is_empty()) {
                (host.freeinfo)(info);
                return Err(Errno(libc::ENOMEM));
            }
            Ok(info)
        }
    }
}
