//! Why a command failed, and the exit status that says so.

use std::fmt::Display;
use std::process::ExitCode;

use barewire::fabric::Refused;
use barewire::{ErrorKind, Fault};

use crate::console;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// Something failed while running.
    pub fn new(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    /// The command line asks for what cannot be.
    pub fn usage(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    pub fn report(self) -> ExitCode {
        console::note(format_args!("error: {}", self.message));
        self.status.into()
    }
}

impl From<barewire::Error> for Failure {
    fn from(error: barewire::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::usage(error),
            _ => Self::new(error),
        }
    }
}

impl From<Fault> for Failure {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self::new(fault)
    }
}

impl From<Refused<'_>> for Failure {
    #[cold]
    fn from(refused: Refused<'_>) -> Self {
        Self::new(refused)
    }
}
