//! Writing a capture. Polling threads copy frames into batches, and another thread waits for the disk.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use barewire::Frame;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};

use crate::failure::{Failure, Result};

const BATCH_BYTES: usize = 256 << 10;
/// How far the disk may fall behind before the polling threads wait for it.
const MAX_BATCHES: usize = 256;
/// How long a frame waits for its batch to fill, so that a reader of the file sees it soon.
const LINGER: Duration = Duration::from_millis(100);

/// A file that may be written. Nothing in it is lost until [`record`](Self::record) is called.
pub struct Destination {
    path: PathBuf,
    file: File,
    /// It was made for this run, and nothing has been written.
    is_spare: bool,
}

impl Destination {
    pub fn claim(path: &Path, overwrite: bool) -> Result<Self> {
        if path == "-" {
            return Err(Failure::usage(
                "--pcap -: standard output is for the summary; name a file, or a pipe from mkfifo",
            ));
        }
        let existing = fs::metadata(path).ok();
        if !overwrite && existing.as_ref().is_some_and(|it| it.is_file() && it.len() > 0) {
            return Err(failure(path, "the file exists; choose another name, or add --overwrite"));
        }
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| failure(path, &error.to_string()))?;
        Ok(Self { path: path.into(), file, is_spare: existing.is_none() })
    }

    /// Writes all that `receive` gives to clones of its recorder. They must not outlive the call.
    pub fn record(mut self, receive: impl FnOnce(Recorder) -> Result) -> Result {
        self.is_spare = false;
        let (sender, batches) = mpsc::sync_channel(MAX_BATCHES);
        thread::scope(|scope| {
            let write = || self.write(batches).map_err(|why| failure(&self.path, &explain(&*why)));
            let writer = thread::Builder::new().name("capture".into()).spawn_scoped(scope, write);
            let writer = writer.map_err(|error| failure(&self.path, &error.to_string()))?;
            let received =
                receive(Recorder { batch: Batch::default(), flushed: Duration::ZERO, sender });
            writer.join().map_err(|_| failure(&self.path, "its thread died"))?.and(received)
        })
    }

    fn write(&self, batches: Receiver<Batch>) -> Written {
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        let file = BufWriter::with_capacity(2 * BATCH_BYTES, &self.file);
        match self.path.extension() {
            Some(format) if format.eq_ignore_ascii_case("pcapng") => write_pcapng(file, batches),
            _ => write_pcap(file, batches),
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.is_spare {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn failure(path: &Path, why: &str) -> Failure {
    Failure::new(format_args!("cannot write {}: {why}", path.display()))
}

/// An error with all of its causes, since `pcap_file` keeps the telling part in the last.
fn explain(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

type Written = std::result::Result<(), Box<dyn Error>>;

fn write_pcap(file: impl Write, batches: Receiver<Batch>) -> Written {
    let mut writer = PcapWriter::new(file)?;
    writer.flush()?;
    for batch in batches {
        for (time, frame) in batch.frames() {
            writer.write_packet(&PcapPacket::new(time, frame.len() as u32, frame)?)?;
        }
        writer.flush()?;
    }
    Ok(())
}

fn write_pcapng(file: impl Write, batches: Receiver<Batch>) -> Written {
    let mut writer = PcapNgWriter::new(file)?;
    let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
    interface.options.push(InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO));
    writer.write_pcapng_block(interface)?;
    writer.get_mut().flush()?;
    for batch in batches {
        for (timestamp, frame) in batch.frames() {
            let (original_len, data) = (frame.len() as u32, frame.into());
            let packet =
                EnhancedPacketBlock { timestamp, original_len, data, ..Default::default() };
            writer.write_pcapng_block(packet)?;
        }
        writer.get_mut().flush()?;
    }
    Ok(())
}

#[derive(Clone, Default)]
struct Batch {
    /// Each frame's time of arrival, and its length.
    heads: Vec<(Duration, usize)>,
    bytes: Vec<u8>,
}

impl Batch {
    fn frames(&self) -> impl Iterator<Item = (Duration, &[u8])> {
        let mut rest = &self.bytes[..];
        self.heads.iter().filter_map(move |&(time, len)| Some((time, rest.split_off(..len)?)))
    }
}

/// One polling thread's way into the file.
#[derive(Clone)]
pub struct Recorder {
    batch: Batch,
    flushed: Duration,
    sender: SyncSender<Batch>,
}

impl Recorder {
    /// Takes a burst that has just arrived. Give it the empty ones too.
    pub fn record(&mut self, frames: &[Frame<'_>]) -> Result {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for frame in frames {
            self.batch.heads.push((now, frame.len()));
            self.batch.bytes.extend_from_slice(frame);
        }
        // An empty batch goes too, so that a quiet port learns that the writer has failed.
        if self.batch.bytes.len() >= BATCH_BYTES || now.abs_diff(self.flushed) > LINGER {
            self.flushed = now;
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result {
        // The writer's own error takes the place of this one.
        self.sender.send(mem::take(&mut self.batch)).map_err(Failure::new)
    }
}
