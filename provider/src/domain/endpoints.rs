//! The life of an endpoint, and the peers that its address vector names.

use std::collections::HashMap;
use std::sync::Arc;

use barewire::fabric::{Address, Claim, Counter, Endpoint, EndpointOptions, Operation, Peer};

use super::{Events, State};
use crate::abi::*;
use crate::status::{Errno, Result};

/// What an endpoint has been bound to.
#[derive(Clone, Default)]
pub struct Bindings {
    pub transmit_queue: Option<usize>,
    pub receive_queue: Option<usize>,
    /// Only operations that have `FI_COMPLETION` report success.
    pub picks_transmits: bool,
    pub picks_receives: bool,
    pub counters: Vec<(Operation, Counter)>,
    pub av: Option<usize>,
    pub events: Option<Arc<Events>>,
    /// The index of a shared receive context.
    pub inbox: Option<usize>,
}

/// An endpoint, or a shared receive context.
#[derive(Default)]
pub struct EpState {
    /// The worker's, once it is enabled.
    pub endpoint: Option<Endpoint>,
    /// The worker's peer for each index of the address vector that has been used.
    pub peers: Vec<Option<Peer>>,
    pub connection: Option<Peer>,
    pub bound: Bindings,
    pub kind: i32,
    pub caps: u64,
    /// What its peers must prove, if that is not the worker's job key.
    pub job_key: Option<Vec<u8>>,
    /// What events call it. A shared receive context has 0.
    pub fid: usize,
    pub context: Context,
    /// Its address, if that is known before it is enabled, or is its listener's.
    pub name: Option<Address>,
    /// The handle of the request that it is to accept.
    pub request: usize,
    /// It has been told that its connection is open, and not yet that it is over.
    pub is_connected: bool,
    /// `FI_OPT_MIN_MULTI_RECV`.
    pub min_room: usize,
    /// The messages that peeks have claimed.
    pub claims: HashMap<Context, Claim>,
}

impl EpState {
    #[inline(always)]
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.endpoint.ok_or_else(|| refusal!(FI_EOPBADSTATE, "the endpoint is not enabled"))
    }
}

/// Closes an endpoint to all but those who have `job_key`, or else its address if its service is picked.
pub(super) fn guarded<'a>(
    options: EndpointOptions<'a, 'static>,
    job_key: Option<&[u8]>,
) -> EndpointOptions<'a, 'static> {
    job_key.map_or(options.private(), |key| options.job_key(key))
}

impl State {
    /// Opens the worker's endpoint, with all that has been bound.
    pub fn enable(&mut self, ep: usize) -> Result {
        let EpState { endpoint, ref bound, kind, caps, name, request, .. } = self.eps[ep];
        if endpoint.is_some() {
            return Ok(());
        }
        let (transmit, receive) = (bound.transmit_queue, bound.receive_queue);
        let lacks = |queue: Option<usize>, uses: u64| queue.is_none() && caps & uses != 0;
        require!(
            !lacks(transmit, FI_SEND | FI_READ | FI_WRITE),
            FI_ENOCQ,
            "the endpoint has no queue for its transmits"
        );
        require!(!lacks(receive, FI_RECV), FI_ENOCQ, "the endpoint has no queue for its receives");
        require!(
            kind == FI_EP_MSG || bound.av.is_some(),
            FI_ENOAV,
            "the endpoint has no address vector"
        );
        require!(
            kind != FI_EP_MSG || bound.events.is_some(),
            FI_ENOEQ,
            "the endpoint has no event queue"
        );
        let either =
            transmit.or(receive).ok_or_else(|| refusal!(FI_ENOCQ, "the endpoint has no queue"))?;
        let [transmit, receive] = [transmit, receive].map(|it| it.unwrap_or(either));

        let ring = &self.queues[transmit].ring;
        let options = match kind {
            FI_EP_DGRAM => EndpointOptions::datagram(ring).store_datagrams(),
            FI_EP_MSG => EndpointOptions::connected(ring),
            _ => EndpointOptions::reliable(ring),
        };
        // A connection that is accepted keeps its listener's service.
        let service = name.filter(|_| request == 0).map_or(0, |it| it.service());
        let options = options.receive_queue(&self.queues[receive].ring).service(service);
        let mut options = guarded(options, self.eps[ep].job_key.as_deref());
        for &(operation, counter) in &bound.counters {
            options = options.count(operation, counter);
        }
        let (inbox, picks_receives) = (bound.inbox, bound.picks_receives);
        if let Some(inbox) = inbox {
            options = options.share_receives(self.eps[inbox].endpoint()?);
        }
        let endpoint = self.worker.endpoint(options)?;
        self.occupy(ep, endpoint);
        self.queues[receive].checks_sources |= caps & FI_SOURCE_ERR != 0;
        if let Some(inbox) = inbox.filter(|&it| self.eps[it].bound.receive_queue.is_none()) {
            self.serve_inbox(inbox, receive, picks_receives)?;
        }
        Ok(())
    }

    /// Makes a shared receive context, which takes receives from the start.
    pub fn open_inbox(&mut self, ep: EpState) -> Result<usize> {
        let options = match ep.kind {
            FI_EP_DGRAM => EndpointOptions::datagram(&self.spare_queue),
            _ => EndpointOptions::connected(&self.spare_queue).private(),
        };
        let (endpoint, ep) = (self.worker.endpoint(options)?, self.eps.insert(ep));
        self.occupy(ep, endpoint);
        Ok(ep)
    }

    fn occupy(&mut self, ep: usize, endpoint: Endpoint) {
        self.eps[ep].endpoint = Some(endpoint);
        self.ep_of.insert(endpoint, ep);
    }

    /// Gives a shared receive context a queue for what no endpoint receives: cancels, peeks and releases.
    pub fn serve_inbox(&mut self, inbox: usize, queue: usize, picks_receives: bool) -> Result {
        let ep = &mut self.eps[inbox];
        self.worker.report_to(ep.endpoint()?, &self.queues[queue].ring)?;
        (ep.bound.receive_queue, ep.bound.picks_receives) = (Some(queue), picks_receives);
        Ok(())
    }

    /// Takes a queue that is closing away from the shared receive contexts that borrowed it.
    pub(super) fn leave_queue(&mut self, queue: usize) {
        for (_, ep) in &mut self.eps {
            if ep.bound.receive_queue.take_if(|it| *it == queue).is_some() {
                ep.endpoint.map(|it| self.worker.report_to(it, &self.spare_queue));
            }
        }
    }

    pub fn close_ep(&mut self, ep: usize) {
        self.triggered.retain(|it| it.ep != ep);
        let EpState { endpoint, bound, fid, .. } = self.eps.remove(ep);
        if let Some(endpoint) = endpoint {
            self.ep_of.remove(&endpoint);
            let _ = self.worker.close_in_background(endpoint);
            self.discard_cancelled(endpoint);
        }
        bound.events.inspect(|it| it.discard(fid));
    }

    /// Where others reach it.
    pub fn name(&self, ep: usize) -> Result<Address> {
        match &self.eps[ep] {
            &EpState { name: Some(name), endpoint, request, .. }
                if endpoint.is_none() || request != 0 =>
            {
                Ok(name)
            }
            ep => Ok(self.worker.address(ep.endpoint()?)?),
        }
    }

    /// The peer that `address` names. A connected endpoint has only one.
    #[inline(always)]
    pub(super) fn peer(&mut self, ep: usize, address: fi_addr_t) -> Result<Peer> {
        let it = &self.eps[ep];
        match it.peers.get(address as usize) {
            Some(&Some(peer)) => Ok(peer),
            _ => it.connection.map_or_else(|| self.meet(ep, address), Ok),
        }
    }

    #[cold]
    fn meet(&mut self, ep: usize, index: fi_addr_t) -> Result<Peer> {
        let ep = &mut self.eps[ep];
        let endpoint = ep.endpoint()?;
        let av = ep.bound.av.filter(|_| ep.kind != FI_EP_MSG).ok_or(Errno(libc::ENOTCONN))?;
        let peer = self.worker.insert(endpoint, self.avs[av].get(index)?)?;
        ep.peers.resize(ep.peers.len().max(index as usize + 1), None);
        Ok(*ep.peers[index as usize].insert(peer))
    }

    /// Adds to an address vector. If the entry was there, it may now name another life.
    pub fn insert_address(&mut self, av: usize, address: Address) -> Result<fi_addr_t> {
        let was_known = self.avs[av].index_of(address).is_some();
        let index = self.avs[av].insert(address)?;
        if was_known {
            for (_, ep) in self.eps.iter_mut().filter(|(_, it)| it.bound.av == Some(av)) {
                let peer = ep.peers.get_mut(index as usize).and_then(Option::as_mut);
                if let Some((peer, endpoint)) = peer.zip(ep.endpoint) {
                    *peer = self.worker.insert(endpoint, self.avs[av].get(index)?)?;
                }
            }
        }
        Ok(index)
    }

    /// Removes an entry of an address vector. What is under way with its peer goes on.
    pub fn remove_address(&mut self, av: usize, index: fi_addr_t) -> Result {
        if self.avs[av].remove(index)? {
            for (_, ep) in self.eps.iter_mut().filter(|(_, it)| it.bound.av == Some(av)) {
                if let Some(peer) = ep.peers.get_mut(index as usize).and_then(Option::take) {
                    self.worker.forget(peer)?;
                }
            }
        }
        Ok(())
    }
}
