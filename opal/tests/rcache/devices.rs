//! The cache on a real device, which reads and writes the pages that were pinned.

use std::sync::Arc;

use nix::sys::resource::{Resource, setrlimit};
use opal::rcache::{Cache, check_memlock};
use opal::verbs::*;

use crate::fake::{UNIT, advise, buffer, in_child, map, protect, unmap};
use crate::process::drop_privileges;

const LEN: usize = 4 << 20;

/// Two connected queue pairs on one port, and memory for one to copy to and from.
struct Rig {
    cache: Cache,
    pairs: [QueuePair; 2],
    completions: Arc<CompletionQueue>,
    far: Pool,
}

fn domain() -> Arc<Domain> {
    let device = Verbs::load().unwrap().list().unwrap()[0].open().unwrap();
    Domain::new(&device).unwrap()
}

impl Rig {
    fn new() -> Self {
        let domain = domain();
        let device = domain.device();
        let completions = CompletionQueue::new(device, 4, None).unwrap();
        let capacity = Capacity { sends: 2, receives: 1, inline: 0 };
        let pairs = [0, 1]
            .map(|_| QueuePair::rc(&domain, &completions, &completions, None, capacity).unwrap());
        let global = Some(Global::new(device.gid(1, 1).unwrap(), 1));
        for (pair, peer) in pairs.iter().zip(pairs.iter().rev()) {
            pair.to_init(1, 0, Access::all()).unwrap();
            let receiving = Receiving {
                path: Path { port: 1, global, ..Path::default() },
                mtu: device.port(1).unwrap().active_mtu,
                remote_qpn: peer.number(),
                remote_psn: 0,
                rnr_timer: 12,
                read_depth: 1,
            };
            pair.to_rtr(&receiving).unwrap();
            let sending =
                Sending { psn: 0, timeout: 18, retries: 6, rnr_retries: 6, read_depth: 1 };
            pair.to_rts(&sending).unwrap();
        }
        let far = Pool::new(&domain, 1, UNIT, Access::all()).unwrap();
        Self { cache: Cache::with_limit(domain, usize::MAX), pairs, completions, far }
    }

    /// Registers `LEN` bytes, and has the device copy the last `UNIT` of them.
    fn copy(&mut self, at: usize, access: Access, operation: fn(Remote) -> Operation<'static>) {
        let registration = self.cache.register(&buffer(at, LEN), access).unwrap();
        let own = Remote { address: (at + LEN - UNIT) as u64, rkey: registration.rkey() };
        // The buffer is the remote side, as it is when a peer gets or puts a large message.
        let (operation, span) = (operation(own), self.far.span(0, UNIT));
        let work = Work { wr_id: 0, operation, span, flags: Flags::SIGNALLED, remote_srq: 0 };
        unsafe { self.pairs[0].post(&work) }.unwrap();
        let mut done = [Completion::default()];
        while self.completions.poll(&mut done).unwrap() == 0 {
            std::thread::yield_now();
        }
        assert_eq!(done[0].status, Status::SUCCESS);
    }

    #[track_caller]
    fn sends(&mut self, at: usize, byte: u8) {
        self.copy(at, Access::REMOTE_READ, Operation::Read);
        assert!(unsafe { self.far.bytes(0) } == [byte; UNIT], "other bytes than {byte} arrived");
    }

    #[track_caller]
    fn receives(&mut self, at: usize, byte: u8) {
        unsafe { self.far.bytes_mut(0) }.fill(byte);
        self.copy(at, Access::REMOTE_WRITE, Operation::Write);
        assert!(unsafe { *tail(at) } == [byte; UNIT], "{byte} did not arrive");
    }
}

fn tail(at: usize) -> *mut [u8; UNIT] {
    (at + LEN - UNIT) as _
}

fn fill(at: usize, byte: u8) {
    unsafe { tail(at).write_bytes(byte, 1) };
}

fn the_new_bytes_arrive_after_munmap_and_madvise() {
    let (mut rig, at) = (Rig::new(), map(0, LEN));
    let renewals: [fn(usize); 3] = [
        |_| {},
        |at| {
            unmap(at, LEN);
            map(at, LEN);
        },
        |at| advise(at, LEN, libc::MADV_DONTNEED),
    ];
    for (byte, renew) in (1..).zip(renewals) {
        renew(at);
        for byte in [byte, byte + 10] {
            fill(at, byte);
            rig.sends(at, byte);
        }
        rig.receives(at, byte + 20);
    }
    assert_eq!((rig.cache.counts().hits, rig.cache.counts().registered), (3, 6));
}

fn the_new_bytes_arrive_after_shmat() {
    let (mut rig, at) = (Rig::new(), map(0, LEN));
    fill(at, 1);
    rig.sends(at, 1);
    let id = unsafe { libc::shmget(libc::IPC_PRIVATE, LEN, 0o600) };
    assert_eq!(unsafe { libc::shmat(id, at as _, libc::SHM_REMAP) } as usize, at);
    assert_eq!(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) }, 0);
    fill(at, 2);
    rig.sends(at, 2);
    rig.receives(at, 3);
}

fn read_only_and_untouched_memory_is_sent_and_follows_later_writes() {
    let (mut rig, at) = (Rig::new(), map(0, LEN));
    protect(at, LEN, libc::PROT_READ);
    rig.sends(at, 0);
    let refusal = rig.cache.register(&buffer(at, LEN), Access::LOCAL_WRITE).unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(libc::EFAULT));
    rig.sends(at, 0);
    protect(at, LEN, libc::PROT_READ | libc::PROT_WRITE);
    fill(at, 5);
    rig.sends(at, 5);
    assert_eq!(rig.cache.counts().hits, 1);
}

fn a_write_while_a_child_lives_stays_on_the_pinned_pages() {
    let (mut rig, at) = (Rig::new(), map(0, LEN));
    rig.sends(at, 0);
    let child = unsafe { libc::fork() };
    if child == 0 {
        unsafe { libc::_exit(libc::sleep(60) as i32) };
    }
    fill(at, 1);
    assert_eq!(unsafe { libc::kill(child, libc::SIGKILL) }, 0);
    assert_eq!(unsafe { libc::waitpid(child, &mut 0, 0) }, child);
    rig.sends(at, 1);
    in_child(|| rig.cache.sweep());
    assert_eq!(unsafe { libc::system(c"true".as_ptr()) }, 0);
    fill(at, 2);
    rig.sends(at, 2);
    assert_eq!(rig.cache.counts().registered, 1);
}

fn a_limit_of_64_kib_evicts_and_then_explains() {
    let (mut cache, at) = (Cache::with_limit(domain(), usize::MAX), map(0, 8 * UNIT));
    setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, 64 << 10).unwrap();
    drop_privileges();
    for unit in 0..8 {
        cache.register(&buffer(at + unit * UNIT, 24 << 10), Access::REMOTE_READ).unwrap();
    }
    assert_eq!(cache.counts().entries, 2);
    let _busy = cache.register(&buffer(at, 24 << 10), Access::REMOTE_READ).unwrap();
    let refusal = cache.register(&buffer(at + UNIT, 48 << 10), Access::REMOTE_READ).unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(libc::ENOMEM));
    let message = check_memlock(48 << 10, "n1").unwrap_err().to_string();
    assert!(message.contains("limited to 64 KiB") && message.contains("needs 72 KiB"), "{message}");
}

cases![
    the_new_bytes_arrive_after_munmap_and_madvise,
    the_new_bytes_arrive_after_shmat,
    read_only_and_untouched_memory_is_sent_and_follows_later_writes,
    a_write_while_a_child_lives_stays_on_the_pinned_pages,
    a_limit_of_64_kib_evicts_and_then_explains,
];
