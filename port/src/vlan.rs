//! IEEE 802.1Q tags, for a port that is on a VLAN.

use barewire_dma::{DriverFrame, Frame};
use barewire_wire::ethernet::{HEADER_LEN, TYPE_OFFSET, TYPE_VLAN, VLAN_ID, VLAN_TAG_LEN};

const TAG: core::ops::Range<usize> = TYPE_OFFSET..TYPE_OFFSET + VLAN_TAG_LEN;

/// Inserts a tag after the addresses of a frame that is at least a header long.
pub fn tag(frame: &mut Frame<'_>, vlan: u16) {
    if frame.grow_for_tag().is_ok() {
        frame.copy_within(VLAN_TAG_LEN..TAG.end, 0);
        frame[TAG].copy_from_slice([TYPE_VLAN.to_be_bytes(), vlan.to_be_bytes()].as_flattened());
    }
}

/// Removes the tag, and says true, if the frame is on `vlan`.
pub fn untag(frame: &mut Frame<'_>, vlan: u16) -> bool {
    let word = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
    let ours = frame.len() >= HEADER_LEN + VLAN_TAG_LEN
        && word(TAG.start) == TYPE_VLAN
        && word(TAG.start + 2) & VLAN_ID == vlan;
    if ours {
        frame.copy_within(..TYPE_OFFSET, VLAN_TAG_LEN);
    }
    ours && frame.trim_tag().is_ok()
}
