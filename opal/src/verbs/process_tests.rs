//! What the bindings do to the process around them: its descriptors, mappings and children.

use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::*;
use crate::sys::registry::{Resource, inventory};

fn open() -> Arc<Device> {
    Verbs::load().unwrap().list().unwrap()[0].open().unwrap()
}

#[test]
#[ignore = "runs in the verbs VM"]
fn descriptors_and_pools_are_listed_and_not_inherited() {
    let before = inventory().0;
    let device = open();
    let channel = Channel::new(&device).unwrap();
    let pool = Pool::new(&Domain::new(&device).unwrap(), 4, 1024, Access::all()).unwrap();
    let held = inventory().0;
    for descriptor in [device.as_fd(), channel.as_fd()] {
        assert!(held.contains(&Resource::Descriptor(descriptor.as_raw_fd())));
        assert_ne!(fcntl(descriptor, FcntlArg::F_GETFL).unwrap() & OFlag::O_NONBLOCK.bits(), 0);
        assert_eq!(fcntl(descriptor, FcntlArg::F_GETFD).unwrap(), FdFlag::FD_CLOEXEC.bits());
    }
    assert!(held.contains(&Resource::Mapping { address: pool.region().address(), len: 4096 }));
    assert!(device.next_event().unwrap().is_none());
    assert_eq!(channel.next_event().unwrap(), None);

    let child = Command::new("ls").args(["-l", "/proc/self/fd"]).output().unwrap();
    let inherited = String::from_utf8(child.stdout).unwrap();
    assert!(inherited.contains("pipe:") && !inherited.contains("infiniband"), "{inherited}");

    drop((device, channel, pool));
    assert_eq!(inventory().0, before);
}

#[test]
#[ignore = "runs in the verbs VM"]
fn the_device_still_reaches_our_memory_after_a_fork() {
    let device = open();
    let domain = Domain::new(&device).unwrap();
    let mut word = Box::new(0u64);
    let word = &raw mut *word;
    let results = Pool::new(&domain, 1, 8, Access::LOCAL_WRITE).unwrap();
    // SAFETY: the word outlives the region, and is not touched while a request is under way.
    let region = unsafe { Region::new(&domain, word.cast(), 8, Access::REMOTE_ATOMIC) }.unwrap();
    let queue = CompletionQueue::new(&device, 4, None).unwrap();
    let wanted = Capacity { sends: 2, receives: 1, inline: 0 };
    let pair = QueuePair::rc(&domain, &queue, &queue, None, wanted).unwrap();

    let own = *device.gids(1).unwrap().last().unwrap();
    let path = Path { port: 1, global: Some(Global::new(own.gid, own.index)), ..Path::default() };
    let (mtu, remote_qpn) = (device.port(1).unwrap().active_mtu, pair.number());
    pair.to_init(1, 0, Access::all()).unwrap();
    pair.to_rtr(&Receiving { path, mtu, remote_qpn, remote_psn: 9, rnr_timer: 1, read_depth: 1 })
        .unwrap();
    pair.to_rts(&Sending { psn: 9, timeout: 18, retries: 6, rnr_retries: 6, read_depth: 1 })
        .unwrap();

    // SAFETY: the child only waits to be killed.
    let child = match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => loop {
            nix::unistd::alarm::set(20);
            nix::unistd::pause();
        },
    };
    let at = Remote { address: region.address() as u64, rkey: region.rkey() };
    let (operation, span) = (Operation::FetchAdd { at, add: 2 }, results.span(0, 8));
    let work = Work { wr_id: 1, operation, span, flags: Flags::SIGNALLED, remote_srq: 0 };
    // SAFETY: both regions outlive the queue pair, and are read only after the completion.
    let (old, new) = unsafe {
        // Copy-on-write would now move us off the page that the device has pinned.
        word.write_volatile(40);
        pair.post(&work).unwrap();
        let (mut done, start) = ([Completion::default()], Instant::now());
        while queue.poll(&mut done).unwrap() == 0 {
            assert!(start.elapsed() < Duration::from_secs(10));
        }
        assert_eq!((done[0].wr_id, done[0].status), (1, Status::SUCCESS));
        (results.slot(0).cast::<u64>().read_volatile(), word.read_volatile())
    };
    nix::sys::signal::kill(child, nix::sys::signal::SIGKILL).unwrap();
    assert!(matches!(waitpid(child, None), Ok(WaitStatus::Signaled(..))));
    assert_eq!((old, new), (40, 42));
}
