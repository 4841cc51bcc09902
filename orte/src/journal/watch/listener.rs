//! The kernel's interface to a seccomp filter: putting a process under one, and answering the calls
//! that it holds.

use std::ffi::{c_int, c_ulong};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;

use libc::{seccomp_notif, seccomp_notif_resp, sock_filter};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, fork, geteuid, setsid};

use super::filter;

/// Runs the listener on the caller's processor, which saves most of the time of a held call.
const SYNC_WAKE_UP: c_ulong = 1;

#[derive(Debug, Clone, Copy)]
pub enum Answer {
    /// The kernel carries out the call.
    Proceed,
    Fail(Errno),
    Return(i64),
}

/// Puts new processes under the filter.
pub struct Filter {
    program: Vec<sock_filter>,
    /// Each new process sends its listener to us through this pair.
    sockets: (UnixDatagram, UnixDatagram),
}

impl Filter {
    /// Fails if the kernel cannot hold calls for us, or cannot let them proceed.
    pub fn new() -> io::Result<Self> {
        // From 2 on, Yama lets only privileged processes read another's memory, and from 3 none.
        let scope =
            std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        if scope.trim().parse().is_ok_and(|scope: u8| scope >= 2 + u8::from(geteuid().is_root())) {
            return Err(io::Error::other(
                "kernel.yama.ptrace_scope forbids reading the ranks' calls",
            ));
        }
        let this = Self { program: filter::program(), sockets: UnixDatagram::pair()? };
        // A filter stays with the thread that has installed it.
        let probe = || this.install().and_then(|it| Listener(it).try_answer(0, Answer::Proceed));
        match std::thread::scope(|scope| scope.spawn(probe).join()) {
            Ok(Err(Errno::ENOENT)) => Ok(this),
            Ok(Err(Errno::EBUSY)) => Err(io::Error::other("another seccomp listener is at work")),
            _ => Err(io::Error::other("the kernel offers no seccomp listener, as Linux 5.5 does")),
        }
    }

    fn install(&self) -> Result<OwnedFd, Errno> {
        let program = libc::sock_fprog {
            len: self.program.len() as u16,
            filter: self.program.as_ptr().cast_mut(),
        };
        // Without the second flag, older kernels would slow the process down against Spectre.
        let basic = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let attempt = |flags: c_ulong| {
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            // SAFETY: the program outlives the call, and the result is a new descriptor.
            unsafe {
                let made = Errno::result(libc::syscall(libc::SYS_seccomp, mode, flags, &program))?;
                Ok(OwnedFd::from_raw_fd(made as RawFd))
            }
        };
        let best = || match attempt(basic | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::EINVAL) => attempt(basic),
            outcome => outcome,
        };
        match best() {
            Err(Errno::EACCES) => nix::sys::prctl::set_no_new_privs().and_then(|()| best()),
            outcome => outcome,
        }
    }

    /// Puts the calling process under the filter, just before `exec`. This does not allocate.
    pub fn enter(&self) -> Result<(), Errno> {
        #[repr(C)]
        struct Rights(libc::cmsghdr, c_int);
        let listener = self.install()?;
        // SAFETY: zeros are valid for both headers, and the message points to one of one descriptor.
        let sent = unsafe {
            let mut rights = Rights(std::mem::zeroed(), listener.as_raw_fd());
            rights.0.cmsg_len = libc::CMSG_LEN(size_of::<c_int>() as u32) as _;
            (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            let mut message: libc::msghdr = std::mem::zeroed();
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = size_of::<Rights>() as _;
            libc::sendmsg(self.sockets.0.as_raw_fd(), &message, 0)
        };
        Errno::result(sent).map(drop)
    }

    /// The listener of the process that has entered last.
    pub fn listener(&self) -> io::Result<Listener> {
        let (mut room, mut nothing) = (nix::cmsg_space!(RawFd), [IoSliceMut::new(&mut [])]);
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message =
            recvmsg::<()>(self.sockets.1.as_raw_fd(), &mut nothing, Some(&mut room), flags)?;
        let Some(ControlMessageOwned::ScmRights(numbers)) = message.cmsgs()?.next() else {
            return Err(Errno::EMFILE.into());
        };
        // SAFETY: the kernel has just made the descriptor, and the request takes a number.
        unsafe {
            libc::ioctl(numbers[0], libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP);
            Ok(Listener(OwnedFd::from_raw_fd(numbers[0])))
        }
    }
}

/// Receives the held calls of one process and all its descendants. No method allocates.
pub struct Listener(OwnedFd);

impl Listener {
    /// Waits for a call. Returns `None` once no process is left.
    pub fn next(&self) -> Option<seccomp_notif> {
        loop {
            let events = self.wait(PollFlags::POLLIN, PollTimeout::NONE);
            if events.contains(PollFlags::POLLHUP) {
                return None;
            }
            if let Some(call) = events.contains(PollFlags::POLLIN).then(|| self.receive()).flatten()
            {
                return Some(call);
            }
        }
    }

    fn wait(&self, events: PollFlags, limit: PollTimeout) -> PollFlags {
        let mut descriptors = [PollFd::new(self.0.as_fd(), events)];
        let _ = poll(&mut descriptors, limit);
        descriptors[0].revents().unwrap_or(PollFlags::empty())
    }

    /// Takes a waiting call. Returns `None` if a signal has interrupted it meanwhile.
    fn receive(&self) -> Option<seccomp_notif> {
        // SAFETY: the request fills the structure, for which zeros are valid.
        unsafe {
            let mut call: seccomp_notif = std::mem::zeroed();
            let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
            (libc::ioctl(self.0.as_raw_fd(), request, &raw mut call) == 0).then_some(call)
        }
    }

    /// Waits at most `limit` milliseconds for all processes to end, and returns whether they have.
    pub fn has_no_process(&self, limit: u16) -> bool {
        self.wait(PollFlags::empty(), limit.into()).contains(PollFlags::POLLHUP)
    }

    fn try_answer(&self, id: u64, answer: Answer) -> Result<(), Errno> {
        let (val, error, flags) = match answer {
            Answer::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Fail(errno) => (0, -(errno as i32), 0),
            Answer::Return(value) => (value, 0, 0),
        };
        let answer = seccomp_notif_resp { id, val, error, flags };
        // SAFETY: the request reads the structure.
        let sent =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
        Errno::result(sent).map(drop)
    }

    /// Answers a call. Errors are ignored, since a caller that has died needs no answer.
    pub fn answer(&self, id: u64, answer: Answer) {
        while self.try_answer(id, answer) == Err(Errno::EINTR) {}
    }

    /// Installs a descriptor of `file` in the caller of a held call, and returns its number there.
    pub fn pass(&self, id: u64, file: BorrowedFd) -> Result<RawFd, Errno> {
        let (srcfd, newfd_flags) = (file.as_raw_fd() as u32, libc::O_CLOEXEC as u32);
        let addition = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
        let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
        // SAFETY: the request reads the structure.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &addition) })
    }

    /// Starts a process that lets all calls proceed until no process is left. Without a listener,
    /// the background processes that a rank has left could no longer write.
    pub fn serve_in_background(&self) {
        let own = self.0.as_raw_fd();
        let others = Vec::from_iter(crate::sys::open_numbers().into_iter().filter(|&it| it != own));
        // SAFETY: the child makes only system calls, and uses no descriptor that it closes.
        unsafe {
            if let Ok(ForkResult::Child) = fork() {
                let _ = (setsid(), nix::sys::prctl::set_name(c"skein-listener"));
                let _ = nix::sys::signal::SigSet::empty().thread_set_mask();
                for &number in &others {
                    libc::close(number);
                }
                while let Some(call) = self.next() {
                    self.answer(call.id, Answer::Proceed);
                }
                libc::_exit(0);
            }
        }
    }
}
