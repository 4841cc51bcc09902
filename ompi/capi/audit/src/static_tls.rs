//! Undoes a side effect of LD_AUDIT that would stop some programs from starting.
//!
//! With an auditor, glibc fixes the size of the static TLS block before it loads the program's
//! libraries, and about a kilobyte is left for them. jemalloc, the sanitizers and OpenMP's
//! `threadprivate` in a library need more. Asking for more in every process would eat into every
//! thread's stack, so only a process that needs it is started again, before any of its code has
//! run, with the tunable that makes room.

use core::ffi::{CStr, c_char};
use core::ptr;

use crate::elf::Object;
use crate::{Strings, system};

const VARIABLE: &[u8] = b"GLIBC_TUNABLES=";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// The tunable's default, and also what glibc is sure to have spare beyond the tunable.
const SPARE: usize = 512;
/// Extra room, so that the process need not start again for each small library that is still to
/// come.
const MARGIN: usize = 4096;
const MOST_VARIABLES: usize = 4096;
const AT_BASE: usize = 7;

/// Counts what a program's libraries need while it starts.
pub struct Budget {
    arguments: Strings,
    environment: Strings,
    program_imports_tls: bool,
    needed: usize,
}

impl Budget {
    /// Takes the arrays that the kernel gave the process.
    pub fn new(arguments: Strings, environment: Strings) -> Budget {
        Budget { arguments, environment, program_imports_tls: false, needed: 0 }
    }

    /// Counts an object, and starts the process again if the block has become too small.
    pub fn add(&mut self, object: &Object) {
        if object.is_program() {
            self.program_imports_tls = object.imports_tls();
        } else if self.program_imports_tls || object.demands_static_tls() {
            self.needed += object.tls_bytes().unwrap_or(0);
            let tunables =
                self.environment.iter().find_map(|v| v.to_bytes().strip_prefix(VARIABLE));
            let tunables = tunables.unwrap_or_default();
            if self.needed > granted(tunables).saturating_add(SPARE) && self.has_interpreter() {
                self.start_again(tunables);
            }
        }
    }

    /// Whether the kernel started the program itself. That is false under `ld.so PROGRAM`, where
    /// the arguments no longer fit the executable.
    fn has_interpreter(&self) -> bool {
        let end = self.environment.iter().count();
        // SAFETY: the auxiliary vector follows the environment, and we stop at its zero tag.
        let entries = (0..)
            .map(|at| unsafe { *self.environment.0.add(end + 1).cast::<[usize; 2]>().add(at) });
        entries.take_while(|&[tag, _]| tag != 0).any(|[tag, value]| tag == AT_BASE && value != 0)
    }

    fn start_again(&self, tunables: &[u8]) -> Option<()> {
        let mut text = [0; 2048];
        let setting = write_setting(&mut text, tunables, self.needed + MARGIN)?;
        let others = self.environment.iter().filter(|v| !v.to_bytes().starts_with(VARIABLE));
        let mut environment = [ptr::null::<c_char>(); MOST_VARIABLES];
        let mut slots = environment.iter_mut();
        for variable in others.chain([setting]) {
            *slots.next()? = variable.as_ptr();
        }
        slots.next()?;
        // SAFETY: the kernel made the arguments, and a null slot was left after the variables.
        unsafe { system::run_again(self.arguments.0, environment.as_ptr()) };
        None
    }
}

/// The tunable's value. The last setting wins, and ours are decimal.
fn granted(tunables: &[u8]) -> usize {
    let value = tunables.rsplit(|&byte| byte == b':').find_map(|item| item.strip_prefix(TUNABLE));
    value.map_or(SPARE, |digits| {
        let digits = digits.iter().map_while(|&digit| char::from(digit).to_digit(10));
        digits.fold(0, |sum: usize, digit| sum.saturating_mul(10).saturating_add(digit as usize))
    })
}

/// Writes the whole variable: the user's tunables, then ours.
fn write_setting<'a>(text: &'a mut [u8], tunables: &[u8], bytes: usize) -> Option<&'a CStr> {
    let separator: &[u8] = if tunables.is_empty() { b"" } else { b":" };
    let places = (0..=bytes.checked_ilog10()?).rev();
    let digits =
        places.filter_map(|place| Some(b'0' + (bytes.checked_div(10usize.pow(place))? % 10) as u8));
    let mut slots = text.iter_mut();
    for byte in
        [VARIABLE, tunables, separator, TUNABLE].into_iter().flatten().copied().chain(digits)
    {
        *slots.next()? = byte;
    }
    *slots.next()? = 0;
    // SAFETY: the text was just ended with a zero.
    Some(unsafe { CStr::from_ptr(text.as_ptr().cast()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_we_ask_for_is_read_back_so_that_restarts_end() {
        let mut text = [0; 200];
        let users = b"glibc.rtld.optional_static_tls=0x10:glibc.malloc.check=1";
        let setting = write_setting(&mut text, users, 100_200).unwrap().to_bytes();
        let tunables = setting.strip_prefix(VARIABLE).unwrap();
        assert!(tunables.starts_with(users));
        assert_eq!(granted(tunables), 100_200);
        assert_eq!(granted(b""), SPARE);
        assert_eq!(write_setting(&mut [0; 20], users, 1), None);
    }
}
