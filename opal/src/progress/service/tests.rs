use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::*;
use crate::progress::handover::Owner;

const TIMEOUT: Duration = Duration::from_secs(20);

/// A descriptor that stays readable.
fn readable() -> UnixStream {
    UnixStream::pair().unwrap().0
}

/// Runs `test`, which fails if it deadlocks.
fn in_time(test: impl FnOnce() + Send + 'static) {
    let (done, wait) = bounded(1);
    thread::spawn(move || {
        test();
        done.send(())
    });
    wait.recv_timeout(TIMEOUT).unwrap();
}

#[test]
fn runs_handlers_for_data_and_once_for_a_hang_up() {
    let service = Service::start().unwrap();
    let (report, reports) = unbounded();
    let next = || reports.recv_timeout(TIMEOUT).unwrap();

    let (mut writer, mut reader) = UnixStream::pair().unwrap();
    let (source, on_data) = (reader.try_clone().unwrap(), report.clone());
    let read = move || {
        reader.read_exact(&mut [0]).unwrap();
        on_data.send("data").unwrap();
    };
    service.watch(source, Event::Readable, read).unwrap();
    let (mut far, near) = UnixStream::pair().unwrap();
    service.watch(near, Event::HangUp, move || report.send("gone").unwrap()).unwrap();

    far.write_all(b"not a hang-up").unwrap();
    writer.write_all(b"x").unwrap();
    assert_eq!(next(), "data");
    drop(far);
    assert_eq!(next(), "gone");
    drop(service);
    assert_eq!(reports.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn starting_twice_gives_one_thread_which_outlives_the_first_handle() {
    let runner = |service: &Service| {
        let (report, reports) = bounded(1);
        let tell = move || report.send(thread::current().id()).unwrap();
        service.watch(readable(), Event::HangUp, tell).unwrap();
        reports.recv_timeout(TIMEOUT).unwrap()
    };
    let (first, second) = (Service::start().unwrap(), Service::start().unwrap());
    let thread = runner(&first);
    drop(first);
    assert_eq!(runner(&second), thread);
}

#[test]
fn the_last_handle_ends_the_thread() {
    // This test starts a thread of its own, since other tests keep the process's thread alive.
    let service = Service { thread: Arc::new(Thread::spawn().unwrap()), handle: unique() };
    let table = Arc::downgrade(&service.thread.table);
    in_time(|| drop(service));
    assert_eq!(table.strong_count(), 0);
}

#[test]
fn removal_waits_for_a_running_handler_and_an_unknown_watch_is_an_error() {
    let service = Service::start().unwrap();
    let (report, reports) = unbounded();
    let slow = move || {
        report.send("begun").unwrap();
        thread::sleep(Duration::from_millis(30));
        report.send("ended").unwrap();
    };
    let id = service.watch(readable(), Event::Readable, slow).unwrap();
    assert_eq!(reports.recv_timeout(TIMEOUT), Ok("begun"));
    service.unwatch(id).unwrap();
    assert_eq!(reports.try_iter().last(), Some("ended"));
    assert_eq!(reports.try_recv(), Err(TryRecvError::Disconnected));
    assert_eq!(service.unwatch(id).unwrap_err().kind(), io::ErrorKind::NotFound);
    service.synchronize().unwrap();
}

#[test]
fn commands_are_acknowledged_while_the_caller_is_inside_the_engine() {
    in_time(|| {
        let (service, engine) = (Service::start().unwrap(), Owner::new(0));
        for _ in 0..100 {
            let borrower = engine.borrower();
            let borrow = move || _ = borrower.try_borrow(|borrows| *borrows += 1);
            let id = service.watch(readable(), Event::Readable, borrow).unwrap();
            service.synchronize().unwrap();
            let _inside = engine.enter();
            service.unwatch(id).unwrap();
        }
    });
}

#[test]
fn a_borrower_may_give_commands_and_drop_the_last_handle() {
    let service = Service { thread: Arc::new(Thread::spawn().unwrap()), handle: unique() };
    let engine = Owner::new(None::<(Service, WatchId)>);
    let (borrower, (report, reports)) = (engine.borrower(), unbounded());
    let (on_other, mut inside) = (report.clone(), engine.enter());
    let tear_down = move || {
        borrower.try_borrow(|state| {
            let (service, other) = state.take().unwrap();
            service.unwatch(other).unwrap();
            drop(service);
            report.send("torn down").unwrap();
        });
    };
    service.watch(readable(), Event::Readable, tear_down).unwrap();
    let other = move || on_other.send("other").unwrap();
    let other = service.watch(readable(), Event::Readable, other).unwrap();
    *inside = Some((service, other));
    drop(inside);
    in_time(move || assert_eq!(reports.iter().last(), Some("torn down")));
}

#[test]
fn a_signal_does_not_end_the_wait() {
    use std::os::unix::thread::JoinHandleExt;

    use nix::sys::signal::{SigSet, Signal};

    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and no other test uses this signal.
    unsafe { libc::signal(libc::SIGURG, nothing as *const () as libc::sighandler_t) };
    let service = Service { thread: Arc::new(Thread::spawn().unwrap()), handle: unique() };
    let unblock = || SigSet::from(Signal::SIGURG).thread_unblock().unwrap();
    service.watch(readable(), Event::HangUp, unblock).unwrap();
    let thread = service.thread.running.as_ref().unwrap().1.as_pthread_t();
    for _ in 0..10 {
        thread::sleep(Duration::from_millis(2));
        // SAFETY: `service` has not joined the thread.
        assert_eq!(unsafe { libc::pthread_kill(thread, libc::SIGURG) }, 0);
        service.synchronize().unwrap();
    }
}
