//! Writes, reads and atomics on a peer's region that we have mapped.
//!
//! What cannot be done here goes to the peer as usual, and so does all that follows it until it is
//! complete. So order holds, and it is always the peer that denies an access.

use core::mem;

use barewire_buffers::UserBuffer;

use super::outbound::Marks;
use super::start::Admitted;
use super::wire::Kind;
use crate::completion::Origin;
use crate::engine::Engine;
use crate::reports::Slot;
use crate::{Access, Atomic, Completion, Transmit};

impl<'m> Engine<'m> {
    /// Carries out and completes a post on `window`, if it can.
    #[inline]
    pub fn access_directly(
        &mut self,
        post: &Admitted,
        request: &mut Transmit<'_, 'm>,
        (mut window, rights): (UserBuffer<'_>, Access),
    ) -> Option<()> {
        let &Admitted { talk, kind, marks, start, len, .. } = post;
        let it = &self.talks.slab[talk];
        let is_first = it.requests.queue.is_empty() && it.lingering == 0;
        (is_first && request.data.is_none()).then_some(())?;
        let offset = usize::try_from(request.remote.offset).ok()?;
        let (place, buffer) = (offset..offset.checked_add(len)?, &mut request.post.buffer);
        match (kind, request.injected, request.atomic) {
            (Kind::Write, Some(bytes), _) => window.room(place)?.copy_from(&bytes[start..][..len]),
            (Kind::Write, None, _) => buffer.read(start, window.room(place)?),
            (Kind::Read, ..) if rights.allows(Access::Read) => {
                buffer.write(start, window.view(place)?)
            }
            (_, _, Some(atomic)) if rights.allows(atomic.needs(kind == Kind::Fetch)) => {
                let old = &mut [0; Atomic::MOST_BYTES][..len];
                window.view(place)?;
                atomic.apply_atomically(&mut window, offset, old)?;
                if kind == Kind::Fetch {
                    buffer.write(start, &*old);
                }
            }
            _ => return None,
        }
        let (operation, origin) = (request.operation, Origin::peer(it.peer_of(marks), None, None));
        let done = Completion::new(operation, it.endpoint, request.post.context, mem::take(buffer));
        let outlet = self.endpoints.slab[it.endpoint.0.index()].outlet(operation);
        let done = done.from(origin).moved(start, len, len as u64);
        self.reports.finish(outlet, Slot::Send, marks.contains(Marks::SILENT), done);
        self.work += 1;
        Some(())
    }
}
