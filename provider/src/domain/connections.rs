//! Listening, connecting and accepting, and the events that those cause.

use std::sync::Arc;

use barewire::fabric::{
    Address, ConnectionEvent, ConnectionEventKind, Endpoint, EndpointOptions, Failure, Peer,
};
use libc::{ECONNREFUSED, EINVAL, EISCONN, ENOTCONN};

use super::endpoints::guarded;
use super::{EpState, Event, Events, State};
use crate::abi::*;
use crate::info::Info;
use crate::status::{Errno, Result, number_of};

/// A passive endpoint that has its service.
pub struct Listener {
    pub fid: usize,
    pub endpoint: Endpoint,
    /// What each request's `fi_info` starts from.
    pub info: Info,
    pub events: Option<Arc<Events>>,
}

/// A peer that waits for an answer. The address of `handle`, a `fid`, names it.
pub struct Request {
    handle: Box<[usize; 3]>,
    peer: Peer,
    listener: Endpoint,
}

impl Request {
    fn handle(&self) -> usize {
        self.handle.as_ptr().expose_provenance()
    }
}

impl State {
    pub fn open_listener(&mut self, fid: usize, info: Info) -> Result {
        let service = info.source.map_or(0, |it| it.service());
        let options = EndpointOptions::connected(&self.spare_queue).service(service);
        let endpoint = self.worker.endpoint(guarded(options, info.job_key(&info)?.as_deref()))?;
        self.listeners.push(Listener { fid, endpoint, info, events: None });
        Ok(())
    }

    pub fn listener(&mut self, fid: usize) -> Result<&mut Listener> {
        let found = self.listeners.iter_mut().find(|it| it.fid == fid);
        found.ok_or_else(|| {
            refusal!(FI_EOPBADSTATE, "an endpoint has taken over the listener's address")
        })
    }

    /// Closes the listener `fid`, if there is one, and gives the address that it had.
    pub fn close_listener(&mut self, fid: usize) -> Option<Address> {
        let index = self.listeners.iter().position(|it| it.fid == fid)?;
        let Listener { endpoint, events, .. } = self.listeners.swap_remove(index);
        let address = self.worker.address(endpoint).ok();
        self.requests.retain(|it| it.listener != endpoint);
        events.inspect(|it| it.discard(fid));
        // A reject may still be on its way.
        let _ = self.worker.close_in_background(endpoint);
        address
    }

    /// Gives a new endpoint what the `handle` of its `fi_info` names: a request, or a listener's address.
    pub fn inherit(&mut self, ep: &mut EpState, handle: usize) -> Result {
        if let Ok(index) = self.request(handle) {
            (ep.request, ep.name) =
                (handle, Some(self.worker.address(self.requests[index].listener)?));
        } else {
            ep.name = self.close_listener(handle);
            require!(
                ep.name.is_some(),
                EINVAL,
                "the handle is no request or listener on the domain's port"
            );
        }
        Ok(())
    }

    pub fn connect(&mut self, ep: usize, to: Address, data: &[u8]) -> Result {
        self.enable(ep)?;
        let ep = &mut self.eps[ep];
        require!(ep.connection.is_none(), EISCONN, "the endpoint has had its connection");
        ep.connection = Some(self.worker.connect(ep.endpoint()?, to, fitting(data)?)?);
        self.advance();
        Ok(())
    }

    pub fn accept(&mut self, ep: usize, data: &[u8]) -> Result {
        self.enable(ep)?;
        let index = self.request(self.eps[ep].request)?;
        let (ep, peer) = (&mut self.eps[ep], self.requests[index].peer);
        require!(ep.connection.is_none(), EISCONN, "the endpoint has had its connection");
        self.worker.accept(peer, ep.endpoint()?, fitting(data)?)?;
        ep.connection = Some(peer);
        self.requests.swap_remove(index);
        self.advance();
        Ok(())
    }

    pub fn reject(&mut self, handle: usize, data: &[u8]) -> Result {
        let (index, data) = (self.request(handle)?, fitting(data)?);
        self.worker.reject(self.requests.swap_remove(index).peer, data)?;
        self.advance();
        Ok(())
    }

    /// Both sides get one `FI_SHUTDOWN`, whichever of them asks.
    pub fn shutdown(&mut self, ep: usize) -> Result {
        let peer = self.eps[ep].connection.ok_or(Errno(ENOTCONN))?;
        if self.eps[ep].is_connected {
            self.worker.shutdown(peer)?;
            self.tell(ep, ConnectionEventKind::Shutdown, &[]);
            self.advance();
        }
        Ok(())
    }

    fn request(&self, handle: usize) -> Result<usize> {
        self.requests.iter().position(|it| it.handle() == handle).ok_or(Errno(EINVAL))
    }

    #[cold]
    pub(super) fn take_event(&mut self, event: &ConnectionEvent) {
        let (peer, endpoint) = (event.peer(), event.endpoint());
        if let Some(&ep) = self.ep_of.get(&endpoint) {
            return self.tell(ep, event.kind(), event.data());
        }
        let listener = self.listeners.iter().find(|it| it.endpoint == endpoint);
        if let (
            ConnectionEventKind::Requested,
            Some(Listener { fid, info, events: Some(events), .. }),
        ) = (event.kind(), listener)
        {
            let request =
                Request { handle: Box::new([FI_CLASS_CONNREQ, 0, 0]), peer, listener: endpoint };
            let info = Info {
                handle: request.handle(),
                destination: self.worker.peer_address(peer),
                ..info.clone()
            };
            self.requests.push(request);
            let (info, data) = (Some(info.into()), event.data().into());
            events.push(Event { number: FI_CONNREQ, fid: *fid, info, data, ..Default::default() });
        }
    }

    fn tell(&mut self, ep: usize, kind: ConnectionEventKind, data: &[u8]) {
        let ep = &mut self.eps[ep];
        let was_connected =
            std::mem::replace(&mut ep.is_connected, kind == ConnectionEventKind::Connected);
        let event =
            Event { fid: ep.fid, context: ep.context, data: data.into(), ..Default::default() };
        let failed = |why: Failure| (Errno::from(why).0, number_of(why));
        let (number, (errno, reason)) = match kind {
            ConnectionEventKind::Connected => (FI_CONNECTED, (0, 0)),
            _ if was_connected => (FI_SHUTDOWN, (0, 0)),
            ConnectionEventKind::Rejected => (0, (ECONNREFUSED, 0)),
            ConnectionEventKind::Failed(why) => (0, failed(why)),
            _ => return,
        };
        ep.bound.events.as_ref().inspect(|it| it.push(Event { number, errno, reason, ..event }));
    }
}

fn fitting(data: &[u8]) -> Result<&[u8]> {
    let (len, most) = (data.len(), ConnectionEvent::MOST_DATA);
    require!(len <= most, EINVAL, "{len} bytes of connection data are more than {most}");
    Ok(data)
}
