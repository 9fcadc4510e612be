//! A trace file that always ends with a whole packet.

#![allow(missing_docs)]

use std::fs::File;
use std::io::{self, Seek, Write};

/// Each write is taken whole or fails.
pub struct TraceFile {
    file: File,
    /// A short write to a pipe or a device only asks for another. To a file, it means that there is no room.
    is_regular: bool,
    size_limit: Option<u64>,
}

#[cfg(all(feature = "process", unix))]
fn size_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Fsize).current
}

#[cfg(not(all(feature = "process", unix)))]
fn size_limit() -> Option<u64> {
    None
}

impl TraceFile {
    pub fn new(file: File) -> Self {
        let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Self { file, is_regular, size_limit: size_limit() }
    }

    /// The id after which this writer counts. It is 0, unless another is writing to the same file:
    /// then it is a random one, so that scopes which are open at the same time differ.
    pub fn claim_ids(&self) -> i32 {
        use std::hash::{BuildHasher, RandomState};
        // Elsewhere a lock would keep the others from writing.
        match cfg!(unix).then(|| self.file.try_lock()) {
            Some(Err(std::fs::TryLockError::WouldBlock)) => {
                (RandomState::new().hash_one(std::process::id()) >> 33) as i32
            }
            _ => 0,
        }
    }

    /// Takes back the last bytes written, unless another process has appended since.
    fn take_back(&mut self, len: u64) -> io::Result<()> {
        let end = self.file.stream_position()?;
        match self.file.metadata()?.len() == end {
            true => self.file.set_len(end - len),
            false => Ok(()),
        }
    }
}

impl Write for TraceFile {
    fn write(&mut self, packets: &[u8]) -> io::Result<usize> {
        if !self.is_regular {
            return self.file.write_all(packets).map(|()| packets.len());
        }
        // A write that starts at the limit would end the process with SIGXFSZ.
        if let Some(limit) = self.size_limit
            && self.file.metadata()?.len() + packets.len() as u64 > limit
        {
            let why = format!("it would pass the file size limit of {limit} bytes");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        let written = self.file.write(packets)?;
        if written < packets.len() {
            self.take_back(written as u64)?;
            let why = format!("there was room for only {written} of {} bytes", packets.len());
            return Err(io::Error::new(io::ErrorKind::StorageFull, why));
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
