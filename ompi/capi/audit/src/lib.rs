//! The LD_AUDIT library that gives a prebuilt program Skein MPI in place of the MPI it was built for.
//!
//! The dynamic loader shows it each library name before searching, so it beats RPATH and absolute
//! paths alike. It is loaded into every process of a job, so it uses no libc, and it defines no
//! hook that would slow a call. This file holds the hooks and their state.

#![no_std]

mod elf;
mod names;
mod static_tls;
mod system;

use core::ffi::{CStr, c_char, c_int, c_long, c_uint};
use core::ptr;

use names::Action;
use static_tls::Budget;

const PATH_MAX: usize = 4096;
/// The name is as the program gave it, before any search.
const LA_SER_ORIG: c_uint = 1;
/// The loader has finished adding objects.
const LA_ACT_CONSISTENT: c_uint = 0;

/// An array of C strings that ends with a null pointer. Only the loader makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Strings(*const *const c_char);

impl Strings {
    fn iter<'a>(self) -> impl Iterator<Item = &'a CStr> {
        // SAFETY: we stop at the null pointer, and read only before the program's code has run.
        (0..).map_while(move |index| unsafe {
            let string = *self.0.add(index);
            (!string.is_null()).then(|| CStr::from_ptr(string))
        })
    }
}

struct State {
    /// Our directory, then the file name of the latest answer.
    path: [u8; PATH_MAX],
    directory_len: usize,
    /// Whether our `mpirun` has started this process. A module sets LD_AUDIT for all others too.
    is_rank: bool,
    /// The count of static TLS, which is kept only until the program's own libraries are loaded.
    budget: Option<Budget>,
}

impl State {
    /// # Safety
    /// Only a hook may call this, and only once: the loader calls the hooks one at a time, under
    /// its lock.
    unsafe fn get<'a>() -> &'a mut State {
        static mut STATE: State =
            State { path: [0; PATH_MAX], directory_len: 0, is_rank: false, budget: None };
        let state = &raw mut STATE;
        // SAFETY: the caller holds the only reference.
        unsafe { &mut *state }
    }

    /// Puts `text` after the directory. The loader copies each answer that it keeps.
    fn path_with(&mut self, text: &[u8]) -> Option<*const c_char> {
        let room = self.path.get_mut(self.directory_len..)?.get_mut(..=text.len())?;
        room.iter_mut().zip(text.iter().chain(&[0])).for_each(|(to, from)| *to = *from);
        Some(self.path.as_ptr().cast())
    }
}

#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
#[used]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = start;

/// Finds our directory. glibc passes constructors the arguments and the environment.
unsafe extern "C" fn start(_count: c_int, arguments: Strings, environment: Strings) {
    // SAFETY: the loader runs constructors before any hook, on one thread.
    let state = unsafe { State::get() };
    state.budget = Some(Budget::new(arguments, environment));
    state.is_rank = environment.iter().any(|v| v.to_bytes().starts_with(b"SKEIN_SERVER="));
    if let Some(directory) = environment.iter().find_map(|v| names::own_directory(v.to_bytes()))
        && state.path_with(directory).is_some()
    {
        state.directory_len = directory.len();
    }
}

/// Agrees on the version of the auditing interface. Versions 1 and 2 both have all that we use.
#[unsafe(no_mangle)]
extern "C" fn la_version(offered: c_uint) -> c_uint {
    offered.min(2)
}

/// Returns the name for the loader to search for in place of `name`, or null to refuse it.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _: *mut usize,
    stage: c_uint,
) -> *const c_char {
    // SAFETY: this is a hook, and the loader passes a C string.
    let (state, text) = unsafe { (State::get(), CStr::from_ptr(name)) };
    if stage != LA_SER_ORIG || state.directory_len == 0 {
        return name;
    }
    match names::classify(text.to_bytes()) {
        Action::Keep => name,
        Action::Redirect(file) => state.path_with(file).unwrap_or(name),
        Action::OpenMpi if !state.is_rank => name,
        Action::OpenMpi => {
            system::print_error(
                "Skein MPI: this program was built for Open MPI (libmpi.so.40), whose binary \
                 interface is different. Rebuild it with Skein MPI's mpicc, or use its MPICH build.\n",
            );
            ptr::null()
        }
    }
}

/// Sees each object once it is mapped. Returning zero tells the loader not to report the object's
/// symbol bindings.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(object: &elf::Object, _namespace: c_long, _: *mut usize) -> c_uint {
    // SAFETY: this is a hook.
    if let Some(budget) = &mut unsafe { State::get() }.budget {
        budget.add(object);
    }
    0
}

/// Notes that the program's code is about to run, after which it must never be started again.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_activity(_: *mut usize, activity: c_uint) {
    if activity == LA_ACT_CONSISTENT {
        // SAFETY: this is a hook.
        unsafe { State::get() }.budget = None;
    }
}
