//! The bytes of a capture, unzipped, from a file or a pipe. Either can be read again from its start.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use tempfile::SpooledTempFile;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_LEN: usize = 128 << 10;
/// The copy of a longer pipe moves from memory to a temporary file.
const MAX_PIPE_IN_MEMORY: usize = 16 << 20;

pub struct Input(BufReader<Decoder>);

impl Input {
    /// Opens the file at `path`, or standard input if that is `-`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = match path.to_str() {
            Some("-") => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            _ => File::open(path)?,
        };
        let mut source = if file.metadata()?.is_file() {
            Source::File { start: file.stream_position()?, file }
        } else {
            let copy = SpooledTempFile::new_in(MAX_PIPE_IN_MEMORY, temporary_directory());
            Source::Pipe { pipe: Some(file), copy }
        };
        let mut magic = Vec::new();
        (&mut source).take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        Self::from_start(source, magic == GZIP_MAGIC)
    }

    pub fn rewind(self) -> io::Result<Self> {
        match self.0.into_inner() {
            Decoder::Plain(source) => Self::from_start(source, false),
            Decoder::Gzip(decoder) => Self::from_start(decoder.into_inner(), true),
        }
    }

    fn from_start(mut source: Source, is_gzip: bool) -> io::Result<Self> {
        match &mut source {
            Source::File { file, start } => file.seek(SeekFrom::Start(*start)).map(drop)?,
            Source::Pipe { copy, .. } => copy.rewind()?,
        }
        let decoder = match is_gzip {
            true => Decoder::Gzip(Box::new(MultiGzDecoder::new(source))),
            false => Decoder::Plain(source),
        };
        Ok(Self(BufReader::with_capacity(BUFFER_LEN, decoder)))
    }

    pub fn is_gzip(&self) -> bool {
        matches!(self.0.get_ref(), Decoder::Gzip(_))
    }

    /// Hands the next `len` bytes to `take`, in pieces. It gives false if the file ends first.
    #[inline]
    pub fn read(&mut self, mut len: usize, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        while len > 0 {
            let available = self.0.fill_buf()?;
            let count = available.len().min(len);
            if count == 0 {
                return Ok(false);
            }
            take(&available[..count]);
            self.0.consume(count);
            len -= count;
        }
        Ok(true)
    }
}

enum Decoder {
    Plain(Source),
    Gzip(Box<MultiGzDecoder<Source>>),
}

impl Read for Decoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(source) => source.read(buffer),
            Self::Gzip(decoder) => decoder.read(buffer),
        }
    }
}

enum Source {
    /// Standard input can be a file of which a script has read the first part.
    File { file: File, start: u64 },
    /// `copy` has all that was read from the pipe, which is closed at its end.
    Pipe { pipe: Option<File>, copy: SpooledTempFile },
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (pipe, copy) = match self {
            Self::File { file, .. } => return file.read(buffer),
            Self::Pipe { pipe, copy } => (pipe, copy),
        };
        let copied = copy.read(buffer)?;
        let Some(file) = pipe.as_mut().filter(|_| copied == 0 && !buffer.is_empty()) else {
            return Ok(copied);
        };
        let count = file.read(buffer)?;
        if count == 0 {
            *pipe = None;
        }
        copy.write_all(&buffer[..count]).map_err(|error| {
            io::Error::other(format!(
                "cannot keep a copy of the pipe in {}: {error}; \
                 set TMPDIR to a directory with room, or name a file",
                temporary_directory().display()
            ))
        })?;
        Ok(count)
    }
}

/// The default is not /tmp, which on many systems is memory.
fn temporary_directory() -> PathBuf {
    env::var_os("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/var/tmp".into()).into()
}
