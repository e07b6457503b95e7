//! Errors as values, with TensorFlow's status codes.

use std::{fmt, io};

/// The result of anything in Tenrec that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure an [`Error`] is. The numbers are those of `TF_Code`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
#[non_exhaustive]
pub enum Code {
    Cancelled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
    Unauthenticated = 16,
}

impl Code {
    /// The code with this `TF_Code` number, or `None` for OK and for unassigned numbers.
    pub fn from_number(number: i32) -> Option<Code> {
        use Code::*;
        [
            Cancelled,
            Unknown,
            InvalidArgument,
            DeadlineExceeded,
            NotFound,
            AlreadyExists,
            PermissionDenied,
            ResourceExhausted,
            FailedPrecondition,
            Aborted,
            OutOfRange,
            Unimplemented,
            Internal,
            Unavailable,
            DataLoss,
            Unauthenticated,
        ]
        .into_iter()
        .find(|code| *code as i32 == number)
    }
}

/// A status code and a message for people. Boxed, so that a `Result` stays small on hot paths.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(Code, String)>);

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        Error(Box::new((code, message.into())))
    }

    /// What [`err!`](crate::err) calls, so that none of its many uses compiles more than a call.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn formatted(code: Code, message: fmt::Arguments<'_>) -> Error {
        Error::new(code, fmt::format(message))
    }

    pub fn code(&self) -> Code {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Says where the error happened: the message becomes `place: message`.
    #[cold]
    pub fn within(self, place: impl fmt::Display) -> Error {
        Error::formatted(self.code(), format_args!("{place}: {}", self.message()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.code(), self.message())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        let code = match error.kind() {
            io::ErrorKind::NotFound => Code::NotFound,
            io::ErrorKind::PermissionDenied => Code::PermissionDenied,
            io::ErrorKind::AlreadyExists => Code::AlreadyExists,
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => Code::DataLoss,
            io::ErrorKind::OutOfMemory | io::ErrorKind::StorageFull => Code::ResourceExhausted,
            io::ErrorKind::IsADirectory | io::ErrorKind::NotADirectory => Code::FailedPrecondition,
            _ => Code::Unknown,
        };
        Error::new(code, error.to_string())
    }
}

/// Makes an [`Error`]: `err!(NotFound, "no op {name}")`. Without a code it is `InvalidArgument`.
#[macro_export]
macro_rules! err {
    ($code:ident, $($format:tt)+) => {
        $crate::Error::formatted($crate::Code::$code, format_args!($($format)+))
    };
    ($($format:tt)+) => { $crate::err!(InvalidArgument, $($format)+) };
}

/// Returns the error that [`err!`] makes of the arguments.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::err!($($error)+)) };
}

/// Returns the error that [`err!`] makes of the other arguments unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+)
        }
    }};
}
