//! Posting operations.

use core::mem;

use barewire_transport::datagram::Network;

use super::Worker;
use crate::list::Link;
use crate::matching::Posted;
use crate::reports::Slot;
use crate::{Endpoint, Failure, Flags, Operation, Receive, Refused, Transmit};

impl<'m, N: Network> Worker<'m, N> {
    /// Starts an operation.
    #[inline(always)]
    pub fn transmit(&mut self, mut request: Transmit<'_, 'm>) -> Result<(), Refused<'m>> {
        self.try_transmit(&mut request).map_err(|why| Refused::new(why, request.post.loan))
    }

    #[inline(always)]
    fn try_transmit(&mut self, request: &mut Transmit<'_, 'm>) -> Result<(), Failure> {
        self.health()?;
        self.tables.send_datagram(&mut self.net, request)?;
        if !self.is_bursting && !request.post.flags.contains(Flags::MORE) {
            self.is_bursting = true;
            self.flush();
        }
        Ok(())
    }

    #[inline(never)]
    fn flush(&mut self) {
        if let Err(fault) = self.net.flush() {
            self.fail(fault);
        }
    }

    /// Posts a receive.
    #[inline(always)]
    pub fn receive(&mut self, mut request: Receive<'m>) -> Result<(), Refused<'m>> {
        self.try_receive(&mut request).map_err(|why| Refused::new(why, request.post.loan))
    }

    #[inline(always)]
    fn try_receive(&mut self, request: &mut Receive<'m>) -> Result<(), Failure> {
        self.health()?;
        let (tables, post) = (&mut self.tables, &mut request.post);
        let state = tables.endpoints.get_mut(request.endpoint)?;
        let range = post.range(post.loan.len())?;
        let silent = post.is_silent(state.silent_receives)?;
        if !post.loan.is_writable() {
            return Err(Failure::Unsupported);
        }
        tables.reports.has(Slot::Receive)?;
        let (key, _) = tables.posted.vacancy().ok_or(Failure::Again)?.fill(Posted {
            loan: mem::take(&mut post.loan),
            context: post.context,
            start: range.start,
            room: range.len(),
            silent,
            next: Link::NONE,
        });
        tables.reports.take(Slot::Receive);
        state.wildcards.push(&mut tables.posted, key.index());
        Ok(())
    }

    /// Cancels the oldest unmatched receive of `endpoint` that has `context`, if there is one.
    pub fn cancel(&mut self, endpoint: Endpoint, context: u64) -> bool {
        self.fail_receive(endpoint, Failure::Cancelled, |posted| posted.context == context)
    }

    /// Fails everything that is posted on `endpoint`.
    pub(super) fn end_operations(&mut self, endpoint: Endpoint, why: Failure) {
        self.tables.fail_datagrams(why, |it, _| it == endpoint);
        while self.fail_receive(endpoint, why, |_| true) {}
    }

    fn fail_receive(
        &mut self,
        endpoint: Endpoint,
        why: Failure,
        test: impl Fn(&Posted) -> bool,
    ) -> bool {
        let tables = &mut self.tables;
        let Ok(state) = tables.endpoints.get_mut(endpoint) else { return false };
        let found = state.wildcards.remove(&mut tables.posted, |_, posted| test(posted));
        let Some(posted) = found.and_then(|index| tables.posted.remove(index)) else {
            return false;
        };
        let completion = posted.into_completion(endpoint).failed(why);
        tables.reports.finish(state.outlet(Operation::Receive), Slot::Receive, false, completion);
        true
    }

    #[inline(always)]
    fn health(&self) -> Result<(), Failure> {
        if self.fault.is_some() { Err(Failure::Device) } else { Ok(()) }
    }
}
