//! What the client asks of the server, and the answers.
//!
//! These travel on the endpoint that is being measured, so a request arrives behind the data that it
//! asks about, and no second socket has to be polled. On a datagram endpoint a request is repeated
//! until it is answered, and the server answers a repeat without acting on it again.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Op, Trial};
use crate::failure::{Failure, Result};

/// No payload starts with this.
const MARK: &[u8; 8] = b"barewire";
/// No control message is longer, so each can be injected.
pub const LONGEST: usize = 256;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// It and its reply have no tag. What follows has one if `Op` does.
    Hello(Op),
    Begin(Trial),
    End,
    Bye,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Reply {
    Welcome {
        max_datagram: usize,
    },
    /// With the key of the trial's region, if it has one.
    Ready {
        key: u64,
    },
    Report(Tally),
    Farewell,
}

/// What one side saw of a trial.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub received: u64,
    pub damaged: u64,
    pub retransmits: u64,
}

#[inline]
pub fn is_control(message: &[u8]) -> bool {
    message.first_chunk() == Some(MARK)
}

/// A reply has the `number` of its request.
pub fn encode(number: u32, body: impl Serialize) -> Result<Vec<u8>> {
    let mut message = MARK.to_vec();
    serde_json::to_writer(&mut message, &(number, body)).map_err(Failure::new)?;
    Ok(message)
}

pub fn decode<T: DeserializeOwned>(message: &[u8]) -> Option<(u32, T)> {
    serde_json::from_slice(message.strip_prefix(MARK)?).ok()
}
