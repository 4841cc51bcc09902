//! Starting and ending MPI, and thread levels.

use std::sync::OnceLock;

use super::attributes::delete_attributes;
use crate::library::{self, Phase};
use crate::prelude::*;
use crate::raise;

pub(super) const THREAD_LEVELS: [(Constant, &str); 4] = [
    (MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

struct Threads {
    level: Constant,
    main: std::thread::ThreadId,
}

/// The thread level and main thread of MPI_Init. Until MPI_Init is called, those of the first
/// session answer in their place.
static THREADS: OnceLock<Threads> = OnceLock::new();
static SESSION_THREADS: OnceLock<Threads> = OnceLock::new();

fn note(threads: &OnceLock<Threads>, level: Constant) -> Result<()> {
    threads.get_or_init(|| Threads { level, main: std::thread::current().id() });
    let mut environment = super::info::environment();
    let name = THREAD_LEVELS.iter().filter(|(known, _)| *known == level);
    name.for_each(|(_, name)| environment.set("thread_level", name));
    *infos().get_mut(InfoId::ENV)? = environment;
    Ok(())
}

pub(super) fn note_session(level: Constant) -> Result<()> {
    let first = THREADS.get().or(SESSION_THREADS.get()).is_none();
    if first { note(&SESSION_THREADS, level) } else { Ok(()) }
}

fn start(level: usize) -> Result<Constant> {
    let (level, _) = THREAD_LEVELS[level];
    library::start(level == MPI_THREAD_MULTIPLE)?;
    note(&THREADS, level).map(|()| level)
}

fn threads() -> Result<&'static Threads> {
    library::engine()?;
    Ok(if library::phase() >= Phase::Running { THREADS.wait() } else { SESSION_THREADS.wait() })
}

pub fn init(_argc: usize, _argv: usize) -> Result<()> {
    start(0).map(drop)
}

pub fn init_thread(abi: Abi, _argc: usize, _argv: usize, required: i32) -> Result<i32> {
    let level = THREAD_LEVELS.iter().position(|(level, _)| level.of(abi) == required);
    let level = level.ok_or_else(|| {
        let message = format_args!("argument `required` is {required}, which is no thread level");
        Error::new(ErrorClass::Arg, message)
    })?;
    Ok(start(level)?.of(abi))
}

pub fn finalize(abi: Abi) -> Result<()> {
    library::check_world()?;
    // Libraries clean up in these delete callbacks, so all of MPI must still work in them. A forked
    // child skips the callbacks, because what they clean up belongs to its parent.
    if !crate::engine::is_forked_child() {
        for comm in [CommId::SELF, CommId::WORLD] {
            delete_attributes(&mut library::enter(abi)?, comm)?;
        }
    }
    library::finalize()
}

pub fn initialized() -> Result<bool> {
    Ok(library::phase() >= Phase::Running)
}

pub fn finalized() -> Result<bool> {
    Ok(library::phase() == Phase::Finalized)
}

pub fn query_thread(abi: Abi) -> Result<i32> {
    Ok(threads()?.level.of(abi))
}

pub fn is_thread_main() -> Result<bool> {
    Ok(threads()?.main == std::thread::current().id())
}

/// Ends the whole job, whatever the communicator. It does not enter the engine, because programs
/// call it from other threads and from signal handlers.
pub fn abort(_comm: Option<CommId>, errorcode: i32) -> Result<()> {
    raise::abort(errorcode, "MPI_Abort was called", format_args!(" with code {errorcode}"))
}
