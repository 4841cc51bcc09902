//! Turns this process into a saved one.
//!
//! The launcher has run the `check` for every rank, and has rolled the files back. This process
//! makes the memory that it shares with other ranks (`sharing`) and opens its files (`reopen`).
//! Last, it executes the saved program with a `script` of system calls as the loader's auditor. The
//! script, which `script_builder` writes, replaces the memory before any code of the program runs.

mod check;
mod reopen;
mod script;
mod script_builder;
mod sharing;

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use opal::help::Result;

pub use self::check::Checker;
use self::reopen::Reopened;
use self::script_builder::{Descriptors, ScriptBuilder};
use super::record::{self, Backing, Handover, Machine, Record, Vdso};
use super::{descriptors, threads};
use crate::crs::NewJob;
use crate::error;
use crate::proto::{self, to_bytes};
use crate::sstore::Saved;

/// Fails unless a process may tell the kernel where its heap is.
pub(super) fn require_kernel() -> Result<()> {
    let mut size = 0u32;
    // SAFETY: the call only writes the size.
    match unsafe { libc::prctl(libc::PR_SET_MM, libc::PR_SET_MM_MAP_SIZE, &raw mut size, 0, 0) } {
        0 => Ok(()),
        _ => Err(error!("runs under a kernel that lacks CONFIG_CHECKPOINT_RESTORE")),
    }
}

fn read(saved: &Saved) -> Result<Record> {
    let bytes = saved.read_all(record::PROCESS)?;
    let damaged = |error| error!("its record is damaged: {error}");
    let (version, rest) = postcard::take_from_bytes::<u32>(&bytes).map_err(damaged)?;
    let record = (version == record::VERSION).then(|| postcard::from_bytes::<Record>(rest));
    let record = record.transpose().map_err(damaged)?;
    record.filter(|record| record.protocol == proto::VERSION).ok_or_else(|| {
        error!(
            "it holds another release of the library; restart with the ompi-restart of that release"
        )
    })
}

/// Becomes the saved rank, which has joined its new `job`. The call is collective, and
/// returns only on failure. `rejoin_info` is passed to the library inside the image.
pub fn become_saved(
    saved: &Saved,
    job: &NewJob,
    may_share: bool,
    rejoin_info: Vec<u8>,
) -> Result<Infallible> {
    let (record, given) = (read(saved)?, descriptors::inherited());
    let (home, vdso, forwarding_copy) = plan_memory(&record)?;
    std::env::set_current_dir(&record.directory).map_err(|error| unenterable(&record, error))?;
    set_limits(&record)?;

    let made = sharing::make(&record, job, may_share)?;
    let is_detached = |region: &&record::Region| match region.backing {
        Backing::Object { index, .. } => made[index].as_ref().is_some_and(|it| it.is_detached),
        _ => false,
    };
    let detached_segments =
        record.regions.iter().filter(is_detached).map(|it| it.range.start).collect();
    let memory = made.into_iter().map(|made| made.map(|it| it.file)).collect();
    let reopened = Reopened::new(&record, saved, memory, &given, job.launcher)?;
    reopened.fill(&record, saved)?;
    // No rank may resume until all the memory that the ranks share has been filled.
    (job.fence)()?;

    let system = |errno: nix::Error| error!("cannot take on its memory: {}", errno.desc());
    let mut file = File::from(memfd_create(c"restorer", MFdFlags::MFD_CLOEXEC).map_err(system)?);
    let (image, offset) = saved.place(record::MEMORY)?;
    let numbers = pass_on(&record, &reopened, [file.as_fd(), image.as_fd()]).map_err(system)?;
    let prefix = format!("opal-restart: rank {}", job.rank);
    let handover = to_bytes(&Handover {
        home: script_builder::script_place(&home),
        given,
        detached_segments,
        rejoin_info,
    });
    let script = Default::default();
    let script = ScriptBuilder { record: &record, numbers: &numbers, home, offset, prefix, script };
    let written = file.write_all(&script.finish((&vdso, forwarding_copy), &handover));
    written.map_err(|error| error!("cannot take on its memory: {error}"))?;
    start(&record, numbers.script).map_err(system)
}

fn unenterable(record: &Record, error: std::io::Error) -> opal::help::Error {
    error!("cannot enter {}, where it worked: {error}; make it again", record.directory.display())
}

/// Checks that the process can run on this host's processor and kernel. Returns free addresses for
/// the script, this host's vDSO, and, if that cannot take the saved one's place, a copy of the
/// saved one that forwards to it.
fn plan_memory(record: &Record) -> Result<(Range<usize>, Vdso, Option<Vec<u8>>)> {
    record.machine.check(&Machine::here())?;
    let home = script_builder::home(record).ok_or_else(|| error!("its memory leaves no room"))?;
    let ours = Vdso::here()?;
    if record.vdso.is_like(&ours, record.was_in_vdso) || record.vdso.code.is_empty() {
        return Ok((home, ours, None));
    }
    match record.vdso.forwarding_copy(&ours, script_builder::spare_place(&home)) {
        Some(copy) if !record.was_in_vdso => Ok((home, ours, Some(copy))),
        _ => Err(error!(
            "it was using code that the kernel provides (the vDSO), and this host's is another; \
             choose another snapshot with --seq, or restart on a host like the one that it ran on"
        )),
    }
}

/// Sets the limits that must hold before `exec`. The stack's limit decides how much room the kernel
/// leaves for the stack in the new process.
fn set_limits(record: &Record) -> Result<()> {
    let set = |resource, wanted: u64| {
        let (_, hard) = getrlimit(resource)?;
        setrlimit(resource, wanted.min(hard), hard)
    };
    set(Resource::RLIMIT_NOFILE, u64::MAX)
        .and_then(|()| set(Resource::RLIMIT_STACK, record.stack_limit))
        .map_err(|errno| error!("cannot set its limits: {}", errno.desc()))
}

/// Leaves open across `exec` only the standard streams and copies of what the script needs.
fn pass_on(record: &Record, reopened: &Reopened, own: [BorrowedFd; 2]) -> nix::Result<Descriptors> {
    for number in crate::sys::open_numbers().into_iter().filter(|&number| number > 2) {
        // SAFETY: the call takes no pointer, and fails harmlessly on a number that is closed.
        unsafe { libc::fcntl(number, libc::F_SETFD, FdFlag::FD_CLOEXEC.bits()) };
    }
    let first = record.descriptors.iter().map(|it| it.number + 1).fold(3, RawFd::max);
    let pass = |file: BorrowedFd| fcntl(file, FcntlArg::F_DUPFD(first));
    let descriptors = reopened.descriptors.iter().map(|it| it.as_ref().map(|it| pass(it.as_fd())));
    Ok(Descriptors {
        script: pass(own[0])?,
        image: pass(own[1])?,
        files: reopened.files.iter().map(|it| pass(it.as_fd())).collect::<nix::Result<_>>()?,
        objects: reopened.objects.iter().map(|it| pass(it.as_fd())).collect::<nix::Result<_>>()?,
        descriptors: descriptors.map(Option::transpose).collect::<nix::Result<_>>()?,
    })
}

/// Executes the saved program's file, so that the kernel and debuggers see the process as that
/// program. If that fails, executes our own binary.
fn start(record: &Record, script: RawFd) -> nix::Result<Infallible> {
    let environment = [
        format!("LD_AUDIT=/proc/self/fd/{script}"),
        // The kernel would go on writing to a registered `rseq` area after the script replaced it.
        "GLIBC_TUNABLES=glibc.pthread.rseq=0".into(),
        // Should the loader refuse the script, it must not run the program from its beginning.
        "LD_TRACE_LOADED_OBJECTS=1".into(),
    ];
    let environment = environment.map(|variable| CString::new(variable).unwrap_or_default());
    let program = record.program.map(|index| record.files[index].path.clone().into_vec());
    let program = program.and_then(|path| CString::new(path).ok());
    threads::block_signals();
    if let Some(program) = program {
        let _ = nix::unistd::execve(&program, &[&program], &environment);
    }
    nix::unistd::execve(c"/proc/self/exe", &[c"opal-restart"], &environment)
}
