//! Nodes that exit, die and start again, and packets that come back from the past.

use std::time::Duration;

use barewire_hal_core::Instant;

use super::Run;
use super::node::Node;

impl Run {
    pub(super) fn exit(&mut self, node: usize) {
        self.trace(format_args!("{node} closes its endpoint"));
        let (endpoint, it) = (self.nodes[node].endpoint, &mut self.nodes[node]);
        (it.is_closed, it.reads_from) = (true, Instant(0));
        it.worker().close(endpoint, Duration::ZERO).unwrap();
        while self.nodes[node].is_stirred {
            self.wake(node);
        }
        let left = self.ledger.pending(node).find(|it| !it.1.is_silent);
        assert_eq!(left.map(|it| it.0), None, "an operation outlasted its endpoint");
        assert_eq!(self.pool_in_use(node), None);
        self.kill(node);
    }

    pub(super) fn kill(&mut self, node: usize) {
        self.trace(format_args!("{node} is killed"));
        self.check_window(node);
        self.tally_statistics(node);
        self.tally.add("deaths", 1);
        self.nodes[node].process = None;
        self.nodes.iter_mut().for_each(|it| _ = it.suspects.insert(node));
        self.ledger.bury(node);
        self.mail.bury(node);
    }

    pub(super) fn restart(&mut self, node: usize) {
        self.trace(format_args!("{node} starts again"));
        self.nodes[node] =
            Node::start(node, &self.net, &self.scenario, &mut self.memory, self.random.word());
        self.nodes[node].suspects =
            (0..self.nodes.len()).filter(|&it| self.nodes[it].process.is_none()).collect();
    }

    pub(super) fn replay(&mut self) {
        let packets: Vec<_> = {
            let history = self.history.lock().unwrap();
            history.iter().skip(self.random.index(history.len())).take(32).cloned().collect()
        };
        self.trace(format_args!("{} old packets arrive again", packets.len()));
        self.tally.add("packets replayed", packets.len() as u64);
        packets.into_iter().for_each(|packet| self.net.inject(packet));
    }
}
