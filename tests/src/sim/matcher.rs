//! The reference matcher: which message a receive must get, said as plainly as it can be.
//!
//! A message prefers the oldest receive that it fits, and a receive the oldest message of a sender.
//! So the pairs do not depend on when messages arrive, and can be worked out afterwards: go through
//! the receives in the order posted, and give each the first message that is left.

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Who sent it.
    pub sender: usize,
    /// A plain message has none.
    pub tag: Option<u64>,
}

/// Which messages a receive or a peek takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// With none, any sender will do.
    pub sender: Option<usize>,
    /// With none, it takes plain messages.
    pub tag: Option<u64>,
    /// The bits of the tag that need not be equal.
    pub ignore: u64,
}

impl Selector {
    /// Whether it takes a message in `envelope`.
    pub fn fits(&self, envelope: Envelope) -> bool {
        let masked = |tag: Option<u64>| tag.map(|tag| tag & !self.ignore);
        self.sender.is_none_or(|it| it == envelope.sender)
            && masked(self.tag) == masked(envelope.tag)
    }
}

/// The messages to one endpoint that no receive has taken, in the order sent.
#[derive(Default)]
pub struct Matcher(Vec<(usize, Envelope)>);

impl Matcher {
    /// Adds the message with the number `message`.
    pub fn send(&mut self, message: usize, envelope: Envelope) {
        self.0.push((message, envelope));
    }

    /// The messages of `sender` that `selector` takes. The first is the right one, unless it is lost.
    /// Between senders any choice is right.
    pub fn candidates(&self, selector: Selector, sender: usize) -> impl Iterator<Item = usize> {
        self.0.iter().filter(move |it| it.1.sender == sender && selector.fits(it.1)).map(|it| it.0)
    }

    /// Takes `message` out.
    pub fn take(&mut self, message: usize) {
        self.0.retain(|it| it.0 != message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_takes_its_senders_messages_in_order_by_kind_tag_and_mask() {
        let mut matcher = Matcher::default();
        let sent = [(0, Some(0x12)), (1, Some(0x12)), (0, None), (0, Some(0x13)), (0, Some(0))];
        for (message, (sender, tag)) in sent.into_iter().enumerate() {
            matcher.send(message, Envelope { sender, tag });
        }
        let found = |matcher: &Matcher, sender, tag, ignore| {
            matcher.candidates(Selector { sender, tag, ignore }, 0).collect::<Vec<_>>()
        };
        assert_eq!(found(&matcher, None, Some(0x12), 0), [0]);
        assert_eq!(found(&matcher, Some(0), Some(0x1f), 0xf), [0, 3]);
        assert_eq!(found(&matcher, Some(1), Some(0x12), 0).len(), 0);
        assert_eq!(found(&matcher, None, None, u64::MAX), [2]);
        matcher.take(0);
        assert_eq!(found(&matcher, None, Some(0), u64::MAX), [3, 4]);
    }
}
