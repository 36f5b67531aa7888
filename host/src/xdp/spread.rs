//! Over which queues an interface spreads frames. A port must hold them all.
//!
//! Attaching a program can change that: ixgbe writes its default RSS table again, and virtio_net
//! adds a queue for each CPU if it has that many spare. So the check is made before and after.

use barewire_port::MAX_QUEUES;

use super::Error;
use super::interface::{Channels, Interface};

#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub channels: Channels,
    /// One more than the highest queue in the RSS table, if there is a table.
    table: Option<u32>,
    /// The driver is known to lose the table when a program is attached.
    forgets_table: bool,
}

impl Spread {
    pub fn of(interface: &Interface) -> Self {
        Self {
            channels: interface.channels(),
            table: interface.queues_reached(),
            forgets_table: interface.driver() == "ixgbe",
        }
    }

    /// Fails unless a port with `asked` queues gets every frame. `before` is the spread before the
    /// program was attached, once it is.
    pub fn check(&self, name: &str, asked: u16, before: Option<&Self>) -> Result<(), Error> {
        let channels = self.channels;
        if u32::from(asked) > channels.count {
            return Err(Error::TooFewQueues { name: name.into(), asked, channels });
        }
        let reached = self.table.unwrap_or(channels.count);
        if reached <= asked.into() {
            return Ok(());
        }

        let mut fixes = Vec::new();
        let set_channels = |count| format!("run `ethtool -L {name} {}`", channels.setting(count));
        let added = before.map_or(0, |before| channels.count.saturating_sub(before.channels.count));
        if added > 0 {
            // The added queues cannot send. With too few to spare, the driver adds none.
            let count = channels.most.saturating_sub(added) + 1;
            fixes.push(format!("{} and use queues={count}", set_channels(count)));
        } else {
            if reached as usize <= MAX_QUEUES {
                fixes.push(format!("use queues={reached}"));
            }
            fixes.push(set_channels(asked.into()));
        }
        let table_was_lost = self.forgets_table || before.is_some() && added == 0;
        if self.table.is_some() && !table_was_lost {
            fixes.push(format!("keep the queues and run `ethtool -X {name} equal {asked}`"));
        }
        let (attached, fixes) = (before.is_some(), fixes.join(", or "));
        Err(Error::TooManyQueues { name: name.into(), asked, reached, attached, fixes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(count: u32, table: Option<u32>) -> Spread {
        Spread {
            channels: Channels { count, most: 8, combined: true },
            table,
            forgets_table: false,
        }
    }

    fn refusal(before: Spread, after: Spread) -> String {
        before.check("eth1", 1, None).unwrap();
        after.check("eth1", 1, Some(&before)).unwrap_err().to_string()
    }

    #[test]
    fn a_driver_that_rewrites_its_table_is_never_told_to_narrow_it() {
        let ixgbe = Spread { forgets_table: true, ..spread(8, Some(8)) };
        let early = ixgbe.check("eth1", 1, None).unwrap_err().to_string();
        for message in [early, refusal(spread(8, Some(1)), spread(8, Some(8)))] {
            let fixes = "use queues=8, or run `ethtool -L eth1 combined 1`";
            assert!(message.ends_with(fixes), "{message}");
        }
    }

    #[test]
    fn a_driver_that_adds_queues_is_left_too_few_to_add() {
        let message = refusal(spread(1, None), spread(3, None));
        let fix = "; run `ethtool -L eth1 combined 7` and use queues=7";
        assert!(message.contains("over 3 queues") && message.ends_with(fix), "{message}");
        let message = refusal(spread(1, Some(1)), spread(3, Some(3)));
        assert!(message.ends_with("`ethtool -X eth1 equal 1`"), "{message}");
    }

    #[test]
    fn added_queues_that_the_table_leaves_out_do_no_harm() {
        spread(3, Some(1)).check("eth1", 1, Some(&spread(1, Some(1)))).unwrap();
    }
}
