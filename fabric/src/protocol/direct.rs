//! Writes, reads and atomics on a peer's region that we have mapped.
//!
//! What cannot be done here goes to the peer as usual, and so does all that follows it until it is
//! complete. So order holds, and it is always the peer that denies an access.

use core::mem;

use barewire_buffers::UserBuffer;

use super::retire;
use super::transmit::Admitted;
use crate::connection::Connection;
use crate::record::Kind;
use crate::services::Services;
use crate::{Access, Atomic, Transmit};

/// Carries out and completes a post on `window`, if it can.
#[inline(always)]
pub fn access<'m>(
    conn: &mut Connection,
    cx: &mut Services<'m>,
    Admitted { kind, flags, start, len, .. }: Admitted,
    post: &mut Transmit<'_, 'm>,
    (mut window, rights): (UserBuffer<'_>, Access),
) -> Option<()> {
    let is_first = conn.tx.requests.first().is_none() && conn.tx.unfinished == 0;
    (is_first && post.data.is_none()).then_some(())?;
    let offset = usize::try_from(post.remote.offset).ok()?;
    let (place, buffer) = (offset..offset.checked_add(len)?, &mut post.post.buffer);
    match (kind, post.injected, post.atomic) {
        (Kind::Write, Some(bytes), _) => window.room(place)?.copy_from(&bytes[start..][..len]),
        (Kind::Write, None, _) => buffer.read(start, window.room(place)?),
        (Kind::Read, ..) if rights.allows(Access::Read) => buffer.write(start, window.view(place)?),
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
    conn.tx.remove_slots(&mut cx.transmits, 1);
    let bytes = (mem::take(buffer), start, len);
    retire::report(conn, cx, (post.operation, flags, post.post.context), bytes, None);
    cx.work += 1;
    Some(())
}
