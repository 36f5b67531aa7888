//! Receives that wait for a message.

use barewire_dma::borrowed::Loan;

use crate::list::{Link, queued};
use crate::{Completion, Endpoint, Operation};

pub struct Posted<'m> {
    pub loan: Loan<'m>,
    pub context: u64,
    pub start: usize,
    pub room: usize,
    pub silent: bool,
    pub next: Link,
}
queued!(Posted<'_>, 0, next);

impl<'m> Posted<'m> {
    #[inline(always)]
    pub fn into_completion(self, endpoint: Endpoint) -> Completion<'m> {
        Completion::new(Operation::Receive, endpoint, self.context, self.loan)
    }
}
