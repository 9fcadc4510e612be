//! AMD's streaming performance monitor (SPM), through the HSA runtime.
//!
//! **This has not run on AMD hardware.** It is tested against a stand-in for the driver, and against
//! the real library as far as that goes without a GPU.
//!
//! Choosing the counters and starting the monitor take command packets, which AMD's `aqlprofile`
//! makes along with a [`Descriptor`]. This module carries and decodes the data that results.

mod descriptor;
mod hsa;

use std::ffi::OsStr;

pub use descriptor::{Descriptor, Reading, Revision};
use hsa::Gpu;

use super::buffer::{Buffer, Format};
use super::source::{Source, Wait};
use crate::Result;
use crate::error::{ensure, error};

/// The samples of one GPU. A chiplet is one of its XCCs.
///
/// The driver tells that samples may have been lost, but not how many: such a loss is a
/// [gap](super::Batch::gap). End the monitor before stopping the stream, or the stop hits its limit.
#[derive(Debug)]
pub struct SpmSource {
    gpu: Gpu,
    format: Format,
    /// What the driver may be writing to, oldest first: one buffer, or two after a call that failed.
    /// The monitor is ours while there is one.
    lent: Vec<Buffer>,
}

impl SpmSource {
    /// Loads `libhsa-runtime64.so.1` and finds a GPU by its position among the system's.
    pub fn open(gpu: usize, descriptor: &Descriptor) -> Result<Self> {
        // SAFETY: the library of this name is the HSA runtime.
        unsafe { Self::open_library("libhsa-runtime64.so.1", gpu, descriptor) }
    }

    /// The same, with the HSA runtime at this path.
    ///
    /// # Safety
    ///
    /// The library's initialisers are run. Those of its functions that have HSA's names must do as HSA says.
    pub unsafe fn open_library(
        library: impl AsRef<OsStr>,
        gpu: usize,
        descriptor: &Descriptor,
    ) -> Result<Self> {
        let library = library.as_ref();
        // SAFETY: the caller vouches for the library.
        let gpu = unsafe { Gpu::open(library, gpu) };
        let gpu = gpu.map_err(|error| error.within(library.display()))?;
        Ok(Self { gpu, format: descriptor.format(), lent: Vec::new() })
    }

    /// Lends a buffer, or none, in place of the present one. Says whether that may have lost samples.
    fn redirect(&mut self, next: Option<Buffer>, milliseconds: u32) -> Result<bool> {
        let is_last = next.is_none();
        self.lent.extend(next);
        let newest = self.lent.last_mut().expect("the monitor is ours").bytes_mut();
        let destination = if is_last { std::ptr::null_mut() } else { newest.as_mut_ptr() };
        // SAFETY: the buffer stays untouched in `lent` until a later call succeeds or the monitor is released.
        unsafe { self.gpu.set_destination(destination, newest.len(), milliseconds) }
    }

    fn flagged(&self, mut buffer: Buffer, may_have_lost: bool) -> Buffer {
        // The call's flag stands for those in the headers, and does not say whose loss it is.
        if may_have_lost && !buffer.has_gap() {
            (0..self.format.chiplets).for_each(|chiplet| buffer.report_gap(chiplet));
        }
        buffer
    }

    /// Gives up the monitor, and with it gets the oldest buffer back.
    fn release(&mut self) -> Result<Buffer> {
        let mut lent = std::mem::take(&mut self.lent);
        if let Err(error) = self.gpu.release() {
            // The driver may go on writing to them.
            std::mem::forget(lent);
            return Err(error);
        }
        Ok(lent.swap_remove(0))
    }
}

impl Source for SpmSource {
    fn format(&self) -> Format {
        self.format
    }

    fn start(&mut self, first: Buffer) -> Result<()> {
        ensure!(self.lent.is_empty(), InvalidState, "it is already running");
        self.gpu.acquire()?;
        // What this first call reports is left over from an earlier run.
        self.redirect(Some(first), 0).map(drop).inspect_err(|_| drop(self.release()))
    }

    fn swap(&mut self, next: Buffer, wait: &Wait) -> Result<Buffer> {
        ensure!(self.lent.len() == 1, InvalidState, "it is not running");
        let milliseconds = wait.timeout().as_nanos().div_ceil(1_000_000);
        let may_have_lost =
            self.redirect(Some(next), milliseconds.try_into().unwrap_or(u32::MAX))?;
        let previous = self.lent.remove(0);
        Ok(self.flagged(previous, may_have_lost))
    }

    fn finish(&mut self) -> Result<Buffer> {
        match self.lent.len() {
            0 => Err(error!(InvalidState, "it is not running")),
            1 => {
                // A release writes no headers, so the last buffer is taken back first.
                let (retired, last) = (self.redirect(None, 0), self.release());
                let may_have_lost = retired?;
                Ok(self.flagged(last?, may_have_lost))
            }
            _ => {
                // The failed call may have written some headers, all of them, or none.
                let mut unreliable = self.release()?;
                unreliable.clear();
                Ok(self.flagged(unreliable, true))
            }
        }
    }
}

impl Drop for SpmSource {
    fn drop(&mut self) {
        if !self.lent.is_empty() {
            drop(self.release());
        }
    }
}
