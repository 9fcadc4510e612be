//! Errors, with the codes that ExecuTorch uses for the same failures.

use std::fmt;

/// The result of a runtime call.
pub type Result<T> = std::result::Result<T, Error>;

/// The kind of a failure. The numbers are ExecuTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum ErrorCode {
    /// A fault in the runtime or a kernel.
    Internal = 0x01,
    /// A call made at the wrong time, such as executing before the inputs are set.
    InvalidState = 0x02,
    /// A valid request that this runtime or kernel does not handle.
    NotSupported = 0x10,
    /// A feature that has not been written.
    NotImplemented = 0x11,
    /// An argument with a wrong value, shape or dtype.
    InvalidArgument = 0x12,
    /// A value of the wrong kind, such as an integer where a tensor belongs.
    InvalidType = 0x13,
    /// No kernel is registered for an operator.
    OperatorMissing = 0x14,
    /// A kernel or delegate was registered twice.
    AlreadyRegistered = 0x16,
    /// A method, delegate or named weight does not exist.
    NotFound = 0x20,
    /// Memory ran out, or a request passed the limit.
    MemoryAllocationFailed = 0x21,
    /// A file could not be read or written.
    AccessFailed = 0x22,
    /// The program file is damaged.
    InvalidProgram = 0x23,
    /// The weights file is damaged or belongs to another program.
    InvalidExternalData = 0x24,
}

/// A failure: a code for programs and a message for people.
// Boxed so that the `Result` of every argument read in a kernel stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(ErrorCode, String)>);

impl Error {
    /// An error with this code and message.
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into())))
    }

    /// The kind of failure.
    pub fn code(&self) -> ErrorCode {
        self.0.0
    }

    /// What went wrong, and where.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Puts the file, method or operator in which the failure happened before the message.
    #[cold]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.code(), format!("{place}: {}", self.message()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from a code's name and a format string.
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorCode::$code, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($code, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
