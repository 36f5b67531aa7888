//! What peers do to our regions: writes, reads and atomics.
//!
//! They take effect in the order that a peer posted them. A read's bytes are fetched as they leave, and
//! again if they are lost. So a later write or atomic that overlaps them waits until the peer has them.

use core::ops::Range;

use barewire_buffers::UserBuffer;
use barewire_transport::link::{Delivery, VolatileSlice};

use super::conversation::{Inbound, Target};
use super::deliver::{Step, valid};
use super::outbound::{Marks, Outbound, Owner};
use super::wire::{Header, Kind, VOID};
use crate::completion::Origin;
use crate::engine::Engine;
use crate::list::Link;
use crate::regions::Window;
use crate::reports::Slot;
use crate::{Access, Atomic, Completion, Operation, Region, RemoteAddress};

impl Engine<'_> {
    pub(super) fn take_write(&mut self, talk: u32, header: Header, payload: VolatileSlice) -> Step {
        let len = header.total.unwrap_or(payload.len() as u64);
        if payload.len() as u64 == len {
            self.await_notice(header.data)?;
        }
        let place = self.admit_access(talk, &header, len, Access::Write)?;
        let Header { id, data, .. } = header;
        let target = place.map_or(Target::Nowhere, |(region, start)| Target::Region {
            region,
            start,
            id,
            data,
        });
        self.talks.slab[talk].inbound = Inbound { target, offset: 0, end: len };
        self.take_more(talk, payload)
    }

    /// Applies the next bytes of the write that is coming in.
    pub(super) fn write_on(&mut self, talk: u32, payload: VolatileSlice, is_last: bool) -> Step {
        let Inbound { target, offset, end } = self.talks.slab[talk].inbound;
        let Target::Region { region, start, id, data } = target else { return Ok(()) };
        self.await_notice(data.filter(|_| is_last))?;
        let Ok(window) = self.regions.get_mut(region) else {
            self.talks.slab[talk].inbound.target = Target::Nowhere;
            self.deny(talk, id);
            return Ok(());
        };
        window.buffer.write(start + offset as usize, payload);
        if is_last {
            self.report_write(talk, region, start..start + end as usize, data, false);
        }
        Ok(())
    }

    pub(super) fn take_read(&mut self, talk: u32, header: Header) -> Step {
        let len = valid(header.total)?;
        self.await_answer(talk)?;
        if let Some((region, start)) = self.admit_access(talk, &header, len, Access::Read)? {
            // The bytes are read as they are pulled.
            let answer = self.answer(talk, header.id, len as usize);
            let answer = &mut self.outbound.slab[answer];
            (answer.tag, answer.start) = (region.to_bits(), start);
        }
        Ok(())
    }

    pub(super) fn take_atomic(
        &mut self,
        talk: u32,
        header: Header,
        payload: VolatileSlice,
    ) -> Step {
        let mut copy = [0; 2 * Atomic::MOST_BYTES];
        let payload = valid(payload.copy_into(&mut copy))?;
        let atomic = valid(Atomic::decode(valid(header.extra)?, payload))?;
        let (len, fetches) = (atomic.operands.len(), header.kind == Kind::Fetch);
        let access = atomic.needs(fetches);
        self.await_notice(header.data)?;
        if fetches {
            self.await_answer(talk)?;
        }
        let Some((region, start)) = self.admit_access(talk, &header, len as u64, access)? else {
            return Ok(());
        };
        let elements = &mut [0; Atomic::MOST_BYTES][..len];
        let Window { buffer, is_shared, .. } = &mut self.regions.slab[region.0.index()];
        let is_applied = *is_shared && atomic.apply_atomically(buffer, start, elements).is_some();
        if !is_applied {
            buffer.read(start, &mut *elements);
        }
        if fetches {
            // The old values are kept until they are acknowledged, so nothing is applied twice.
            let answer = self.answer(talk, header.id, len);
            self.outbound.slab[answer].marks |= Marks::COPIED;
            self.outbound.scratch_mut(answer)[..len].copy_from_slice(elements);
        }
        if access != Access::Read {
            if !is_applied {
                atomic.apply(elements);
                self.regions.slab[region.0.index()].buffer.write(start, elements);
            }
            self.report_write(talk, region, start..start + len, header.data, fetches);
        }
        Ok(())
    }

    /// The place that a request names, or else it is denied.
    fn admit_access(
        &mut self,
        talk: u32,
        header: &Header,
        len: u64,
        access: Access,
    ) -> Step<Option<(Region, usize)>> {
        let address = RemoteAddress { key: valid(header.tag)?, offset: valid(header.offset)? };
        let place = self.regions.admit(address, len, access);
        match place {
            None => self.deny(talk, header.id),
            Some(_) if header.flags & VOID != 0 => return Ok(None),
            Some((region, start))
                if access != Access::Read && self.talks.slab[talk].answers > 0 =>
            {
                self.await_reads(talk, region, start..start + len as usize)?;
            }
            Some(_) => {}
        }
        Ok(place)
    }

    /// Holds the peer back while a read of its own is being answered from any of `bytes`. Regions may
    /// overlap, so it goes by addresses.
    fn await_reads(&self, talk: u32, region: Region, bytes: Range<usize>) -> Step {
        let addresses = |region, bytes| self.regions.get(region).ok()?.buffer.addresses(bytes);
        let Some(written) = addresses(region, bytes) else { return Ok(()) };
        let overlaps = |_, op: &Outbound| {
            let is_read = op.owner == Owner::Peer && !op.marks.contains(Marks::COPIED);
            let read = is_read
                .then(|| addresses(Region::from_bits(op.tag), op.start..op.start + op.reach));
            read.flatten().is_some_and(|it| it.start.max(written.start) < it.end.min(written.end))
        };
        let replies = self.talks.slab[talk].replies.queue;
        replies.find(&self.outbound.slab, overlaps).map_or(Ok(()), |_| Err(Delivery::Later))
    }

    fn deny(&mut self, talk: u32, id: u32) {
        self.statistics.accesses_denied += 1;
        self.object(talk, Kind::Deny, id);
    }

    /// Holds the peer back if it sends completion data, and there is no slot to report that.
    fn await_notice(&self, data: Option<u64>) -> Step {
        (data.is_none() || self.reports.has_notice()).then_some(()).ok_or(Delivery::Later)
    }

    /// Holds the peer back until there is a slot to answer it with. One that has stopped polling
    /// keeps only its share from the others, and each can have a spare slot.
    fn await_answer(&self, talk: u32) -> Step {
        let answers = self.talks.slab[talk].answers as usize;
        let has_share =
            answers < self.limits.replies.div_ceil(4) && self.reports.has(Slot::Reply).is_ok();
        (has_share || (answers == 0 && self.reports.has_spare()))
            .then_some(())
            .ok_or(Delivery::Later)
    }

    /// Queues the `len` bytes that answer the request `id`.
    fn answer(&mut self, talk: u32, id: u32, len: usize) -> u32 {
        self.reports.overdraw(Slot::Reply);
        let index = self.outbound.add(|| Outbound {
            reach: len,
            extra: id,
            marks: Marks::REPLYING,
            ..Outbound::new(Kind::Result, Owner::Peer, talk)
        });
        let it = &mut self.talks.slab[talk];
        it.answers += 1;
        if self.outbound.enqueue(&mut it.replies, index) {
            self.wake(talk);
        }
        index
    }

    fn report_write(
        &mut self,
        talk: u32,
        region: Region,
        bytes: Range<usize>,
        data: Option<u64>,
        fetches: bool,
    ) {
        let it = &self.talks.slab[talk];
        let mut outlet = self.endpoints.slab[it.endpoint.0.index()].outlet(Operation::RemoteWrite);
        if fetches {
            // An endpoint counts each operation once, and this one as a read.
            outlet.counter = Link::NONE;
        }
        self.reports.tally(self.regions.slab[region.0.index()].counter, true);
        if data.is_some() {
            self.reports.overdraw(Slot::Notice);
            let done = Completion::new(
                Operation::RemoteWrite,
                it.endpoint,
                region.to_bits(),
                UserBuffer::EMPTY,
            )
            .moved(bytes.start, bytes.len(), bytes.len() as u64)
            .from(Origin::peer(it.peer, None, data));
            self.reports.finish(outlet, Slot::Notice, false, done);
        } else {
            self.reports.tally(outlet.counter, true);
        }
    }
}
