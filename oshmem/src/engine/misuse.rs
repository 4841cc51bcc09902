//! The errors for arguments that a call refuses.

use std::fmt;

/// The result of a call that checks its arguments. The error is boxed so that the result fits in
/// registers.
pub type Checked<T> = Result<T, Box<Misuse>>;

/// A refused argument. It prints as one sentence, before which the caller puts the PE's number and
/// the call's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misuse {
    /// The argument's name in the specification, or nothing if no argument is at fault.
    pub argument: &'static str,
    /// The rest of the sentence.
    pub problem: String,
}

impl Misuse {
    /// Pass `format_args!`, so that the formatting stays off the caller's path.
    #[cold]
    #[inline(never)]
    pub fn new(argument: &'static str, problem: impl fmt::Display) -> Box<Self> {
        Box::new(Self { argument, problem: problem.to_string() })
    }
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.argument {
            "" => f.write_str(&self.problem),
            argument => write!(f, "{argument} {}", self.problem),
        }
    }
}

impl std::error::Error for Misuse {}

impl From<ompi::Error> for Box<Misuse> {
    #[cold]
    fn from(error: ompi::Error) -> Self {
        Misuse::new("", error)
    }
}

impl From<Box<Misuse>> for ompi::Error {
    #[cold]
    fn from(misuse: Box<Misuse>) -> Self {
        let class = match misuse.argument {
            "" => ompi::ErrorClass::Other,
            "pe" => ompi::ErrorClass::Rank,
            _ => ompi::ErrorClass::Arg,
        };
        Self::new(class, misuse)
    }
}

/// Refuses a null pointer to local memory.
pub(super) fn check_local<T>(argument: &'static str, at: *const T) -> Checked<()> {
    if at.is_null() { Err(Misuse::new(argument, "is NULL")) } else { Ok(()) }
}

/// Refuses an address at which a `T` cannot be read or changed atomically.
#[inline(always)]
pub(super) fn check_aligned<T>(argument: &'static str, at: *const T) -> Checked<()> {
    #[cold]
    fn refuse(argument: &'static str, at: usize, size: usize) -> Box<Misuse> {
        Misuse::new(argument, format_args!("({at:#x}) is not aligned to its size of {size} bytes"))
    }
    match at.addr().is_multiple_of(size_of::<T>()) {
        true => Ok(()),
        false => Err(refuse(argument, at.addr(), size_of::<T>())),
    }
}
