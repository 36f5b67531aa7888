//! The application's side of its regions.

use barewire_buffers::UserBuffer;
use barewire_transport::shm::Connector;

use super::Worker;
use crate::{Failure, Refused, Region, Registration, SetupError};

impl<'m, N, S: Connector> Worker<'m, N, S> {
    /// Makes a region.
    pub fn register(&mut self, mut request: Registration<'m>) -> Result<Region, Refused<'m>> {
        let made = self.engine.cx.regions.register(&mut request, &mut self.engine.cx.cq);
        made.map_err(|why| Refused::new(why, request.buffer))
    }

    /// Ends a region, and gives its memory back.
    pub fn deregister(&mut self, region: Region) -> Result<UserBuffer<'m>, SetupError> {
        self.engine.cx.regions.deregister(region, &mut self.engine.cx.cq)
    }

    /// Ends every region, once no endpoint is open.
    pub fn deregister_all(&mut self) {
        self.engine.cx.regions.deregister_all(&mut self.engine.cx.cq);
    }

    /// What peers call a region.
    pub fn key(&self, region: Region) -> Result<u64, Failure> {
        Ok(self.engine.cx.regions.get(region)?.key)
    }

    /// A region's bytes, unless they are raw.
    pub fn region(&self, region: Region) -> Result<&[u8], Failure> {
        self.engine.cx.regions.get(region)?.buffer.bytes().ok_or(Failure::Unsupported)
    }

    /// Fills `bytes` from `offset` in a region.
    pub fn load(&self, region: Region, offset: usize, bytes: &mut [u8]) -> Result<(), Failure> {
        let range = offset..offset.checked_add(bytes.len()).ok_or(Failure::Range)?;
        self.engine
            .cx
            .regions
            .get(region)?
            .buffer
            .view(range)
            .ok_or(Failure::Range)?
            .copy_to(bytes);
        Ok(())
    }

    /// Copies `bytes` to `offset` in a region.
    pub fn store(&mut self, region: Region, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        let buffer = &mut self.engine.cx.regions.get_mut(region)?.buffer;
        offset.checked_add(bytes.len()).filter(|&end| end <= buffer.len()).ok_or(Failure::Range)?;
        buffer.is_writable().then(|| buffer.write(offset, bytes)).ok_or(Failure::Unsupported)
    }
}
