//! An address vector's entries. One that is named is also kept in memory that other processes read.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;

use barewire::fabric::Address;
use libc::{EACCES, EINVAL, ENOSYS};

use super::publisher::{self, Publisher};
use crate::abi::fi_addr_t;
use crate::address::secret_of;
use crate::status::Result;

#[derive(Default)]
pub struct AddressVector {
    /// Each address, and how many times it has been inserted.
    entries: Vec<Option<(Address, usize)>>,
    indices: HashMap<Address, usize>,
    vacant: BTreeSet<usize>,
    shared: Option<NamedFile>,
}

/// The file has each address in turn. It only grows, so that what a reader has seen stays true.
struct NamedFile {
    file: File,
    /// Only the writer has one.
    publisher: Option<Publisher>,
}

impl AddressVector {
    /// The one that this user's processes on this host call `name`. One of them writes it.
    pub fn shared(name: &str, writes: bool) -> Result<Self> {
        let shared = Some(if writes {
            let (file, publisher) = Publisher::start(name)?;
            NamedFile { file, publisher: Some(publisher) }
        } else {
            NamedFile { file: publisher::subscribe(name)?, publisher: None }
        });
        let mut av = Self { shared, ..Self::default() };
        av.catch_up();
        Ok(av)
    }

    /// Gives `address` the lowest free index, unless it has one. A secret replaces the one it had.
    pub fn insert(&mut self, address: Address) -> Result<fi_addr_t> {
        let is_whole = !address.ip().is_unspecified() && address.service() != 0;
        require!(is_whole, EINVAL, "{address} lacks a host or a service");
        if let Some(NamedFile { file, publisher }) = &self.shared {
            require!(publisher.is_some(), EACCES, "the address vector was opened with FI_READ");
            let index = self.indices.get(&address).copied();
            if index.is_none() || secret_of(address) != 0 {
                let at = index.unwrap_or(self.entries.len()) * Address::BYTES;
                file.write_all_at(&address.to_bytes(), at as u64)?;
            }
        }
        Ok(self.enter(address) as fi_addr_t)
    }

    fn enter(&mut self, address: Address) -> usize {
        let next = || self.vacant.pop_first().unwrap_or(self.entries.len());
        let index = *self.indices.entry(address).or_insert_with(next);
        self.entries.resize(self.entries.len().max(index + 1), None);
        let (known, count) = self.entries[index].get_or_insert((address, 0));
        *count += 1;
        if secret_of(address) != 0 {
            *known = address;
        }
        index
    }

    /// Undoes one insert, and says whether that was the last.
    pub fn remove(&mut self, index: fi_addr_t) -> Result<bool> {
        require!(self.shared.is_none(), ENOSYS, "a shared address vector only grows");
        let (address, index) = (self.get(index)?, index as usize);
        let entry = &mut self.entries[index];
        *entry = entry.map(|(address, count)| (address, count - 1)).filter(|it| it.1 > 0);
        if entry.is_none() {
            self.indices.remove(&address);
            self.vacant.insert(index);
        }
        Ok(entry.is_none())
    }

    pub fn get(&mut self, index: fi_addr_t) -> Result<Address> {
        if index as usize >= self.entries.len() {
            self.catch_up();
        }
        let entry = self.entries.get(index as usize).copied().flatten();
        Ok(entry.ok_or_else(|| refusal!(EINVAL, "the address vector has no entry {index}"))?.0)
    }

    pub fn index_of(&mut self, address: Address) -> Option<fi_addr_t> {
        if self.shared.is_some() && !self.indices.contains_key(&address) {
            self.catch_up();
        }
        Some(*self.indices.get(&address)? as fi_addr_t)
    }

    /// Reads what the writer has added.
    fn catch_up(&mut self) {
        let mut bytes = [0; Address::BYTES];
        while let Some(NamedFile { file, .. }) = &self.shared
            && file.read_exact_at(&mut bytes, (self.entries.len() * Address::BYTES) as u64).is_ok()
            && let Ok(address) = Address::from_bytes(&bytes)
            && !self.indices.contains_key(&address)
        {
            self.enter(address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Errno;

    fn at(service: u16) -> Address {
        Address::new([10, 0, 0, 1].into(), service)
    }

    #[test]
    fn the_lowest_free_index_is_reused_once_every_insert_is_undone() {
        let mut av = AddressVector::default();
        assert_eq!([1, 2, 3, 1].map(|it| av.insert(at(it)).unwrap()), [0, 1, 2, 0]);
        assert_eq!([2, 0, 0].map(|it| av.remove(it).unwrap()), [true, false, true]);
        assert_eq!((av.get(0), av.index_of(at(1))), (Err(Errno(EINVAL)), None));
        assert_eq!([4, 5, 6].map(|it| av.insert(at(it)).unwrap()), [0, 2, 3]);
    }

    #[test]
    fn a_reader_sees_what_the_one_writer_adds_until_that_closes() {
        let name = format!("../test {:0200}", std::process::id());
        let mut writer = AddressVector::shared(&name, true).unwrap();
        let mut reader = AddressVector::shared(&name, false).unwrap();
        assert_eq!(AddressVector::shared(&name, true).err(), Some(Errno(libc::EBUSY)));
        assert_eq!(reader.insert(at(1)), Err(Errno(EACCES)));
        assert_eq!([7, 7, 8].map(|it| writer.insert(at(it)).unwrap()), [0, 0, 1]);
        assert_eq!((reader.index_of(at(8)), reader.get(1)), (Some(1), Ok(at(8))));
        drop(writer);
        assert_eq!(AddressVector::shared(&name, false).err(), Some(Errno(libc::ENOENT)));
    }
}
