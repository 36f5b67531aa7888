//! Closing endpoints and dropping the worker, with nothing lost in silence.

use core::mem::ManuallyDrop;
use core::time::Duration;

use barewire_fabric::{Copier, Undelivered};
use barewire_net::datagram::Network;

use super::worker::NAP;
use super::{Address, Endpoint, Worker};
use crate::Error;

/// How long a close waits for a peer that takes nothing, before it leaves the rest for later.
pub(super) const MOMENT: Duration = Duration::from_millis(100);
/// The longest wait for what is not worth the silence limit: ARP, the answer to a goodbye, or a peer
/// that only the waiting thread can poll.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Closing.
impl<'m> Worker<'m> {
    /// Waits up to `linger` for what `endpoint` has sent, then closes it and removes its peers. Each
    /// operation that is left completes as [cancelled](super::Failure::Cancelled), and its peer is told
    /// that the close [failed](super::ConnectionEventKind::Failed).
    pub fn close(&mut self, endpoint: Endpoint, linger: Duration) -> Result<(), Error> {
        if !linger.is_zero() {
            // A port that has failed has nothing left to wait for.
            let _ = self.drain_endpoint(Some(endpoint), linger);
        }
        self.inner.close(endpoint)?;
        #[cfg(feature = "std")]
        self.holdings.presence.set(endpoint, None);
        Ok(())
    }

    /// Closes `endpoint`, and has later polls deliver the sends, writes and atomics that are left, as
    /// [dropping](Worker) the worker does. Each that is not silent completes now as
    /// [cancelled](super::Failure::Cancelled), and no posted buffer is touched again.
    #[cfg(feature = "std")]
    pub fn close_in_background(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        self.drain_while_moving(Some(endpoint));
        self.linger(endpoint)?;
        self.await_delivery(&mut |it, _| !it.inner.is_borrowing());
        Ok(())
    }

    /// For a process that is exiting: waits for injects and for what closed endpoints have left, until
    /// nothing has moved for the silence limit. This is not part of the supported API.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn deliver_before_exit(&mut self) {
        let limit = self.inner.silence_limit();
        // A peer in this process that has stopped polling is exiting too.
        let is_elsewhere = |peer| super::presence::is_polled_here(peer).is_none();
        self.await_delivery(&mut |it, stall| {
            stall >= limit || !it.inner.owes_deliveries(&|peer| stall < GRACE || is_elsewhere(peer))
        });
        if self.inner.owes_deliveries(&is_elsewhere) {
            warn(format_args!("exiting with injects that no peer has taken in {limit:?}"));
        }
    }

    fn drain_while_moving(&mut self, endpoint: Option<Endpoint>) {
        for _ in 0..GRACE.as_millis() / MOMENT.as_millis() {
            let before = self.inner.progress_made();
            let is_left = self.drain_endpoint(endpoint, MOMENT) == Ok(false);
            if !(is_left && (self.inner.progress_made() != before || self.inner.is_resolving())) {
                return;
            }
        }
    }

    fn linger(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let copy: Copier<'m> = |_, _| None;
        #[cfg(feature = "std")]
        let copy = super::background::copier(self.inner.bytes_to_copy(endpoint)).unwrap_or(copy);
        self.inner.linger(endpoint, copy, |what: &Undelivered| warn(format_args!("{what}")))?;
        #[cfg(feature = "std")]
        self.holdings.presence.set(endpoint, None);
        Ok(())
    }

    /// Polls until the port fails or `is_done`, which is told for how long nothing has left.
    pub(super) fn await_delivery(&mut self, is_done: &mut dyn FnMut(&mut Self, Duration) -> bool) {
        let mut moved = (self.inner.progress_made(), self.inner.network().now());
        let mut has_said = false;
        let _ = self.wait_in_naps(Duration::MAX, MOMENT / 4, &mut |it| {
            let (progress, now) = (it.inner.progress_made(), it.inner.network().now());
            if progress != moved.0 {
                moved = (progress, now);
            }
            let stall = now - moved.1;
            if stall >= GRACE {
                let is_hopeless = it.hopeless_peers();
                it.inner.give_up(|_, peer| is_hopeless(peer));
            }
            if stall >= 5 * GRACE
                && it.holds_up_a_thread()
                && !core::mem::replace(&mut has_said, true)
            {
                let limit = it.inner.silence_limit();
                warn(format_args!(
                    "waiting up to {limit:?} for a peer to take what was sent to it"
                ));
            }
            is_done(it, stall)
        });
    }

    /// Tells the peers that cannot be polled while this thread waits.
    fn hopeless_peers(&self) -> impl Fn(Address) -> bool + use<> {
        let is_alone = !self.inner.network().is_worth_spinning();
        #[cfg(feature = "std")]
        return move |peer| is_alone || super::background::is_hopeless(peer);
        #[cfg(not(feature = "std"))]
        move |_| is_alone
    }

    fn holds_up_a_thread(&self) -> bool {
        #[cfg(feature = "std")]
        return super::background::is_awaited();
        #[cfg(not(feature = "std"))]
        true
    }

    /// Closes every endpoint, and gives all of the application's memory up if it can.
    fn close_all(&mut self) {
        #[cfg(feature = "std")]
        if self.holdings.port.is_none() {
            self.holdings.presence.note_drop();
        }
        self.drain_while_moving(None);
        let mut first = 0;
        while let Some(endpoint) = self.inner.closable(first) {
            first = endpoint.index();
            let _ = self.linger(endpoint);
        }
        self.inner.deregister_all();
    }

    /// Waits for the peers of closed endpoints to have heard of that.
    pub(super) fn await_goodbyes(&mut self) {
        let _ = self.wait_in_naps(GRACE, NAP, &mut |it| {
            !it.inner.is_closing()
                && (it.inner.is_lingering() || it.inner.is_drained(None) == Ok(true))
        });
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        #[cfg(feature = "std")]
        let is_ours = self.holdings.process == std::process::id();
        #[cfg(not(feature = "std"))]
        let is_ours = true;
        // A forked child must leave its parent's traffic alone.
        if is_ours {
            self.close_all();
            #[cfg(feature = "std")]
            if self.holdings.port.is_some() {
                self.await_delivery(&mut |it, _| !it.inner.is_borrowing());
                if self.inner.is_lingering() {
                    self.await_goodbyes();
                    // SAFETY: it has no endpoint, region or buffer of the application's, and is not
                    // used again.
                    return unsafe { super::background::adopt(self) };
                }
            }
            self.await_delivery(&mut |it, _| !it.inner.is_lingering());
            self.await_goodbyes();
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.inner) }
    }
}

/// Tells a user who has no queue left to read.
fn warn(line: core::fmt::Arguments<'_>) {
    log::warn!("{line}");
    #[cfg(feature = "std")]
    if !log::log_enabled!(log::Level::Warn) {
        let _ =
            std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("barewire: {line}\n"));
    }
}
