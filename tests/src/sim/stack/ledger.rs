//! Every operation of a run: that each completes once, and that its buffer is left alone.

use std::collections::BTreeMap;
use std::ops::Range;

use barewire::fabric::{Buffer, Completion, Operation};

use super::node::TRANSMITS;
use crate::sim::payload::assert_same;

/// How many bytes lie on each side of the part of a buffer that is posted.
pub const MARGIN: usize = 8;
/// What a buffer holds where nothing has been received.
pub const BLANK: u8 = 0xee;

/// A buffer with `bytes` between two margins, and where they are.
pub fn framed(bytes: &[u8]) -> (Buffer<'static>, Range<usize>) {
    let margin = &[BLANK; MARGIN][..];
    ([margin, bytes, margin].concat().into(), MARGIN..MARGIN + bytes.len())
}

/// As [`framed`], with `room` to receive into.
pub fn blank(room: usize) -> (Buffer<'static>, Range<usize>) {
    (vec![BLANK; room + 2 * MARGIN].into(), MARGIN..MARGIN + room)
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.chunks(512).all(|chunk| *chunk == [BLANK; 512][..chunk.len()])
}

/// An operation that was accepted. Its context is its index.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub node: usize,
    pub operation: Operation,
    /// The node at the other end, if it names one.
    pub peer: Option<usize>,
    /// It completes only if it fails.
    pub is_silent: bool,
    /// It starts only when all before it to its peer are complete.
    pub is_fenced: bool,
    /// A life that it was for has ended, so it may fail.
    pub is_exposed: bool,
    /// Its endpoint has closed with a fence ahead of it.
    pub is_orphaned_behind_fence: bool,
    /// The life that had its peer's address when it was posted.
    pub peer_life: Option<usize>,
    /// It has not completed, and its node has not died.
    pub is_open: bool,
}

impl Entry {
    pub fn is_transmit(&self) -> bool {
        TRANSMITS.contains(&self.operation)
    }
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    /// For each node, in order, the contexts that may still be open. They are asked for at every wake.
    recent: BTreeMap<usize, Vec<usize>>,
    /// Buffers that have come back, and have been wiped.
    returned: Vec<(usize, Buffer<'static>)>,
}

impl Ledger {
    /// Gives a context to an operation that is about to be posted.
    pub fn open(&mut self, node: usize, operation: Operation, peer: Option<usize>) -> usize {
        self.recent.entry(node).or_default().push(self.entries.len());
        self.entries.push(Entry {
            node,
            operation,
            peer,
            is_silent: false,
            is_fenced: false,
            is_exposed: false,
            is_orphaned_behind_fence: false,
            peer_life: None,
            is_open: true,
        });
        self.entries.len() - 1
    }

    pub fn entry(&mut self, context: usize) -> &mut Entry {
        // The caller may open it again, as the receive of a claim is.
        let recent = self.recent.entry(self.entries[context].node).or_default();
        if let Err(place) = recent.binary_search(&context) {
            recent.insert(place, context);
        }
        &mut self.entries[context]
    }

    /// The operations of `node` that have not been seen to end.
    pub fn pending(&self, node: usize) -> impl Iterator<Item = (usize, Entry)> {
        let recent = self.recent.get(&node).map_or(&[][..], Vec::as_slice);
        recent.iter().map(|&it| (it, self.entries[it])).filter(|it| it.1.is_open)
    }

    /// The operation that `done` is of. A multi-receive stays open until it is released.
    pub fn complete(&mut self, node: usize, done: &Completion<'_>) -> Entry {
        let context = done.context();
        let entry =
            self.entries.get_mut(context as usize).filter(|it| it.node == node && it.is_open);
        let entry = entry.unwrap_or_else(|| panic!("#{context} completed, and was not pending"));
        if (entry.operation, done.operation()) != (Operation::Release, Operation::Receive) {
            assert_eq!(done.operation(), entry.operation, "the kind of #{context}");
            entry.is_open = false;
        }
        assert!(!entry.is_silent || done.result().is_err(), "#{context} was to be silent");
        let entry = *entry;
        self.recent.entry(node).or_default().retain(|&it| self.entries[it].is_open);
        if entry.is_fenced && done.result().is_ok() {
            let passed = self.transmits_before(context as usize).find(|it| !it.1.is_silent);
            assert_eq!(passed.map(|it| it.0), None, "the fence of #{context} did not hold");
        }
        entry
    }

    /// The pending transmits that are ahead of `context` on the way to its peer.
    fn transmits_before(&self, context: usize) -> impl Iterator<Item = (usize, Entry)> {
        let Entry { node, peer, .. } = self.entries[context];
        let before = self.pending(node).take_while(move |it| it.0 < context);
        before.filter(move |it| it.1.peer == peer && it.1.is_transmit())
    }

    /// Whether a fence may be keeping `context` from starting.
    pub fn is_behind_fence(&self, context: usize) -> bool {
        let Entry { is_fenced, is_orphaned_behind_fence, .. } = self.entries[context];
        is_fenced
            || is_orphaned_behind_fence
            || self.transmits_before(context).any(|it| it.1.is_fenced)
    }

    pub fn bury(&mut self, node: usize) {
        self.entries.iter_mut().filter(|it| it.node == node).for_each(|it| it.is_open = false);
    }

    /// Takes back a buffer that should hold `expected` and then blanks, or anything inside its
    /// margins if that is not known. It is wiped, so that a later read or write of it shows.
    pub fn take_back(
        &mut self,
        context: usize,
        buffer: Option<Buffer<'static>>,
        expected: Option<&[u8]>,
    ) {
        let mut buffer =
            buffer.unwrap_or_else(|| panic!("#{context} did not hand its buffer back"));
        let end = expected.map_or(buffer.len() - MARGIN, |bytes| MARGIN + bytes.len());
        if let Some(expected) = expected {
            assert_same(&buffer[MARGIN..end], expected, format_args!("the buffer of #{context}"));
        }
        let is_inside = is_blank(&buffer[..MARGIN]) && is_blank(&buffer[end..]);
        assert!(is_inside, "#{context} wrote outside its bytes");
        buffer.fill(BLANK);
        self.returned.push((context, buffer));
    }

    pub fn check_returned_buffers(&self) {
        for (context, buffer) in &self.returned {
            assert!(is_blank(buffer), "the buffer of #{context} was written after it came back");
        }
    }
}
