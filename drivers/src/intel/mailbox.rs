//! A virtual function's mailbox: one buffer, which it shares with the physical function's driver.

use core::time::Duration;

use barewire_firmware_if::intel::igbvf::v2pmailbox::{ACK, PFSTS, REQ, RSTD, RSTI, VFU};
use barewire_firmware_if::intel::igbvf::{Header, Request, V2PMAILBOX, VMBMEM};
use barewire_firmware_if::intel::mac::{CTRL, ctrl};

use super::bar::{Bar, allow_timeout};
use crate::{Fault, SetupError};

const RESET_TIME: Duration = Duration::from_millis(10);
const ANSWER_TIME: Duration = Duration::from_millis(500);
/// A notice from the physical function can overwrite a request, or its answer.
const ATTEMPTS: usize = 3;
const WAITING: &str = "waiting for its physical function, whose interface must be up";

/// A message from the physical function. None has more than two words after its header.
pub(super) struct Message {
    pub header: Header,
    pub body: [u32; 2],
}

pub(super) struct Mailbox<'m> {
    bar: Bar<'m>,
    /// The bits that reading cleared, and that have not been acted on.
    unseen: u32,
}

impl<'m> Mailbox<'m> {
    pub fn new(bar: Bar<'m>) -> Self {
        Self { bar, unseen: 0 }
    }

    fn state(&mut self) -> Result<u32, Fault> {
        let state = self.bar.read(V2PMAILBOX)? | self.unseen;
        self.unseen = state & (PFSTS | RSTD);
        Ok(state)
    }

    /// Whether the physical function has been reset, and its driver is not back yet.
    pub fn is_closed(&mut self) -> Result<bool, Fault> {
        Ok(self.state()? & RSTI != 0)
    }

    /// Whether the physical function has forgotten this one since [`reset`](Self::reset).
    pub fn is_forgotten(&mut self) -> Result<bool, SetupError> {
        Ok(self.state()? & (RSTI | RSTD) != 0
            || self.receive()?.is_some_and(|notice| !notice.header.clear_to_send()))
    }

    /// Resets the virtual function, which stops its queues, and waits until the mailbox can be used.
    pub fn reset(&mut self) -> Result<(), SetupError> {
        self.bar.write(CTRL, ctrl::RST);
        self.bar.clock.pause(RESET_TIME);
        self.bar.wait(WAITING, ANSWER_TIME, V2PMAILBOX, |it| it & (RSTI | RSTD) == 0)?;
        self.unseen = 0;
        Ok(())
    }

    /// Sends a request, and returns its answer.
    pub fn ask(&mut self, request: Request<'_>) -> Result<Message, SetupError> {
        let (bar, message) = (self.bar, request.encode());
        let is_answer = |it: &Message| it.header.kind() == Header(message[0]).kind();
        for _ in 0..ATTEMPTS {
            self.lock()?;
            bar.fill(VMBMEM, |word| message[word]);
            // This also gives up the buffer.
            bar.write(V2PMAILBOX, REQ);
            let answer =
                bar.retry(WAITING, ANSWER_TIME, &mut || Ok(self.receive()?.filter(is_answer)));
            if let Some(answer) = allow_timeout(answer)? {
                return Ok(answer);
            }
        }
        Err(SetupError::Timeout(WAITING))
    }

    /// Sends a request that must be granted. `what` names it, for when it is not.
    pub fn demand(&mut self, request: Request<'_>, what: &'static str) -> Result<(), SetupError> {
        self.ask(request)?.header.granted().then_some(()).ok_or(SetupError::Refused(what))
    }

    fn receive(&mut self) -> Result<Option<Message>, SetupError> {
        if self.state()? & PFSTS == 0 {
            return Ok(None);
        }
        self.lock()?;
        let [header, first, second] = [0, 1, 2].map(|word| self.bar.read(VMBMEM.at(word)));
        // This also gives up the buffer.
        self.bar.write(V2PMAILBOX, ACK);
        Ok(Some(Message { header: Header(header?), body: [first?, second?] }))
    }

    /// Takes the buffer. Whatever it holds is then read or overwritten, so it is no longer news.
    fn lock(&mut self) -> Result<(), SetupError> {
        let bar = self.bar;
        bar.retry(WAITING, ANSWER_TIME, &mut || {
            bar.write(V2PMAILBOX, VFU);
            Ok((self.state()? & VFU != 0).then_some(()))
        })?;
        self.unseen &= !PFSTS;
        Ok(())
    }
}
