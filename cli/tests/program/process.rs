//! Running the real program.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_barewire"));
    command.args(arguments.split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs the program to its end.
pub fn run(arguments: &str) -> Ended {
    Running::new(&mut command(arguments)).wait()
}

/// Starts the program, and waits for its `ready` line.
#[track_caller]
pub fn start(arguments: &str) -> Running {
    Running::new(&mut command(arguments)).ready()
}

/// Dropping it kills the process.
pub struct Running {
    pub child: Child,
    /// Standard error, as far as it has been read.
    pub said: String,
    errors: BufReader<ChildStderr>,
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { errors: BufReader::new(child.stderr.take().unwrap()), child, said: String::new() }
    }

    /// Waits for its `ready` line.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        while !self.said.lines().any(|line| line.starts_with("ready ")) {
            assert!(self.errors.read_line(&mut self.said).unwrap() > 0, "{}", self.said);
        }
        self
    }

    /// Where its `ready` line says that its endpoint is.
    pub fn address(&self) -> String {
        self.said.trim_end().rsplit_once(" at ").unwrap().1.into()
    }

    pub fn signal(self, signal: Signal) -> Ended {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }

    pub fn wait(mut self) -> Ended {
        let (mut output, mut errors) = (String::new(), self.said.clone());
        if let Some(stdout) = &mut self.child.stdout {
            stdout.read_to_string(&mut output).unwrap();
        }
        self.errors.read_to_string(&mut errors).unwrap();
        Ended { status: self.child.wait().unwrap().code(), output, errors }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Ended {
    /// Checks the exit status, and that standard error has all of `words`.
    #[track_caller]
    pub fn expect(&self, status: i32, words: &[&str]) -> &Self {
        let said = words.iter().all(|word| self.errors.contains(word));
        assert!(self.status == Some(status) && said, "expected {status} and {words:?}: {self:#?}");
        self
    }

    /// The one object that a successful run printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.expect(0, &[]).output).unwrap()
    }
}
