//! The error classes and codes that a program adds. Their numbers follow the MPICH ABI's
//! MPI_ERR_LASTCODE, the greater of the two, and are never used again.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::*;

pub struct UserCode {
    /// The code's error class. The class of a class is the class itself.
    pub class: i32,
    pub text: Vec<u8>,
}

pub struct UserCodes {
    pub all: BTreeMap<i32, UserCode>,
    added: i32,
}

pub fn user_codes() -> MutexGuard<'static, UserCodes> {
    static CODES: Mutex<UserCodes> = Mutex::new(UserCodes { all: BTreeMap::new(), added: 0 });
    CODES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl UserCodes {
    /// Adds a code of `class`, or with `None` a class.
    pub fn add(&mut self, class: Option<i32>) -> i32 {
        self.added += 1;
        let code = MPI_ERR_LASTCODE.of(Abi::Mpich) + self.added;
        self.all.insert(code, UserCode { class: class.unwrap_or(code), text: Vec::new() });
        code
    }

    /// Removes a code or a class, which must have no string left.
    pub fn remove(&mut self, code: i32) -> Result<()> {
        if self.all.get(&code).is_some_and(|own| !own.text.is_empty()) {
            let message = format_args!("{code} still has a string; call MPI_Remove_error_string");
            return Err(Error::new(ErrorClass::Arg, message));
        }
        self.all.remove(&code);
        Ok(())
    }

    /// The value of the attribute MPI_LASTUSEDCODE.
    pub fn last_class(&self, abi: Abi) -> i32 {
        let last = self.all.iter().rfind(|(code, own)| **code == own.class);
        last.map_or(MPI_ERR_LASTCODE.of(abi), |(code, _)| *code)
    }
}
