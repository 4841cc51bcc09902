//! Ownership of one libibverbs object, and that library's ways of reporting an error.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::NonNull;
use std::{fmt, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};

use crate::sys::registry::{Entry, Resource};

/// Names a queue in events. It is unique in the process for as long as the queue lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub usize);

/// Gives a wrapper of a C enum's number its constants, and prints it by the manual pages' names.
macro_rules! named_numbers {
    ($type:ident: $module:ident, $noun:literal; $($name:ident = $raw:ident,)*) => {
        impl $type {
            $(
                #[doc = concat!("`", stringify!($raw), "`.")]
                pub const $name: Self = Self($module::$raw as u32);
            )*

            /// The name that the manual pages give this number, if we know it.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(stringify!($raw)),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "unknown {} {}", $noun, self.0),
                }
            }
        }
    };
}
pub(super) use named_numbers;

/// An object that is released when this is dropped. An owner declares it before the things that it
/// depends on, because fields are dropped in order.
pub(super) struct Owned<T> {
    object: NonNull<T>,
    release: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs lets any thread use or release its objects.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: its calls lock what they need, since we make no thread domains.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Owns what `create` returns. Null stands for an error in errno.
    ///
    /// # Safety
    /// `create` must return null or a new object, which `release` releases.
    pub(super) unsafe fn new(
        create: impl FnOnce() -> *mut T,
        release: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        Errno::clear();
        let object = NonNull::new(create()).ok_or_else(last_error)?;
        Ok(Self { object, release })
    }

    #[inline]
    pub(super) fn get(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub(super) fn id(&self) -> Id {
        Id(self.get().addr())
    }
}

impl<T> fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and whatever depended on it has gone.
        if let Err(error) = check(unsafe { (self.release)(self.get()) }) {
            tracing::debug!("cannot release an {}: {error}", std::any::type_name::<T>());
        }
    }
}

/// The error in errno. Some providers fail without setting it.
#[cold]
pub(super) fn last_error() -> io::Error {
    match Errno::last_raw() {
        0 => Errno::EIO.into(),
        errno => io::Error::from_raw_os_error(errno),
    }
}

/// Reads a result that is zero, an errno of either sign, or -1 with errno set.
#[inline]
pub(super) fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(last_error()),
        errno => Err(io::Error::from_raw_os_error(errno.wrapping_abs())),
    }
}

/// Reads from a non-blocking event descriptor, and says whether there was an event.
pub(super) fn take_event(mut read: impl FnMut() -> c_int) -> io::Result<bool> {
    loop {
        Errno::clear();
        match check(read()) {
            Ok(()) => return Ok(true),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Makes an event descriptor of libibverbs's non-blocking and close-on-exec, and lists it.
///
/// # Safety
/// The descriptor must be open.
pub(super) unsafe fn adopt(descriptor: RawFd) -> io::Result<Entry> {
    // SAFETY: the caller's promise.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let flags = OFlag::from_bits_retain(fcntl(borrowed, FcntlArg::F_GETFL)?);
    fcntl(borrowed, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    fcntl(borrowed, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(Entry::new(Resource::Descriptor(descriptor)))
}
