//! A virtual function's mailbox: one buffer, which it shares with the physical function's driver.

use core::time::Duration;

use barewire_firmware_if::intel::igbvf::v2pmailbox::{ACK, PFSTS, REQ, RSTD, RSTI, VFU};
use barewire_firmware_if::intel::igbvf::{Header, MESSAGE_LEN, Request, V2PMAILBOX, VMBMEM};
use barewire_firmware_if::intel::mac::{CTRL, ctrl};
use barewire_port::SetupError;

use super::bar::{Bar, Limit, Outcome, in_time};

const RESET_TIME: Duration = Duration::from_millis(10);
const ANSWER: &Limit =
    &Limit::millis(500, "waiting for its physical function, whose interface must be up");
/// A notice from the physical function can overwrite a request, or its answer.
const ATTEMPTS: usize = 3;

/// A message from the physical function. None has more than two words after its header.
#[derive(Default)]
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

    fn state(&mut self) -> Outcome<u32> {
        let state = self.bar.read(V2PMAILBOX)? | self.unseen;
        self.unseen = state & (PFSTS | RSTD);
        Ok(state)
    }

    /// Whether the physical function has been reset, and its driver is not back yet.
    pub fn is_closed(&mut self) -> Outcome<bool> {
        Ok(self.state()? & RSTI != 0)
    }

    /// Whether the physical function has forgotten this one since [`reset`](Self::reset).
    pub fn is_forgotten(&mut self) -> Outcome<bool> {
        Ok(self.state()? & (RSTI | RSTD) != 0
            || self.receive()?.is_some_and(|notice| !notice.header.clear_to_send()))
    }

    /// Resets the virtual function, which stops its queues, and waits until the mailbox can be used.
    pub fn reset(&mut self) -> Outcome {
        self.bar.write(CTRL, ctrl::RST);
        self.bar.clock.pause(RESET_TIME);
        self.bar.wait(ANSWER, V2PMAILBOX, RSTI | RSTD, false)?;
        self.unseen = 0;
        Ok(())
    }

    /// Sends a request, and returns its answer.
    pub fn ask(&mut self, request: Request<'_>) -> Outcome<Message> {
        let message = request.encode();
        let mut answer = Message::default();
        for _ in 1..ATTEMPTS {
            if in_time(self.exchange(&message, &mut answer))? {
                return Ok(answer);
            }
        }
        self.exchange(&message, &mut answer).and(Ok(answer))
    }

    /// Sends a request that must be granted.
    pub fn demand(&mut self, request: Request<'_>, refusal: &'static SetupError) -> Outcome {
        self.ask(request)?.header.granted().then_some(()).ok_or(refusal)
    }

    fn exchange(&mut self, message: &[u32; MESSAGE_LEN], answer: &mut Message) -> Outcome {
        let bar = self.bar;
        self.lock()?;
        bar.fill(VMBMEM, &|word| message[word]);
        // This also gives up the buffer.
        bar.write(V2PMAILBOX, REQ);
        bar.retry(ANSWER, &mut || {
            *answer = self.receive()?.unwrap_or_default();
            Ok(answer.header.kind() == Header(message[0]).kind())
        })
    }

    fn receive(&mut self) -> Outcome<Option<Message>> {
        if self.state()? & PFSTS == 0 {
            return Ok(None);
        }
        self.lock()?;
        let word = |index| self.bar.read(VMBMEM.at(index));
        let message = Message { header: Header(word(0)?), body: [word(1)?, word(2)?] };
        // This also gives up the buffer.
        self.bar.write(V2PMAILBOX, ACK);
        Ok(Some(message))
    }

    /// Takes the buffer. Whatever it holds is then read or overwritten, so it is no longer news.
    fn lock(&mut self) -> Outcome {
        let bar = self.bar;
        bar.retry(ANSWER, &mut || {
            bar.write(V2PMAILBOX, VFU);
            Ok(self.state()? & VFU != 0)
        })?;
        self.unseen &= !PFSTS;
        Ok(())
    }
}
