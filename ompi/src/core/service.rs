//! What the service thread does for a rank that is busy computing.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opal::btl::Watched;
use opal::progress::handover::Borrower;
use opal::progress::service::{Event, Service};
use opal::sys::job_socket::JobSocket;
use opal::sys::registry::Held;

use super::Core;

/// How long the thread stays after the last frame moved, and how often it polls in that time.
const LINGER: Duration = Duration::from_millis(2);
const POLL_EVERY: Duration = Duration::from_micros(50);

/// How long the thread leaves the network to an application that polls it.
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);

/// Starts the thread, unless there is nobody to answer.
pub(crate) fn start(
    core: &Core,
    borrower: &Borrower<Core>,
    wake_socket: Option<Arc<JobSocket>>,
) -> io::Result<Option<Service>> {
    let client = &core.client;
    let (network, oversubscribed) = (&core.transports.network, core.wait_policy.oversubscribed);
    if client.launcher().is_none() && wake_socket.is_none() && !network.is_open() {
        return Ok(None);
    }
    let service = Service::start()?;
    if let Some(launcher) = client.launcher() {
        let client = Arc::clone(client);
        let leave = move || {
            client
                .abort(1, &format!("rank {} ends: its launcher is gone", client.job().name().rank))
        };
        service.watch(Held::new(launcher.try_clone_to_owned()?), Event::HangUp, leave)?;
    }
    if let Some(wake_socket) = wake_socket {
        let borrower = borrower.clone();
        service.watch(Arc::clone(&wake_socket), Event::Readable, move || {
            while let Ok(Some(_wake_up)) = wake_socket.receive() {}
            serve_while_busy(&borrower);
        })?;
    }
    let rdma_network = core.rdma_endpoint.as_ref().map(|endpoint| &endpoint.transports.network);
    for watched in [network].into_iter().chain(rdma_network).flat_map(|network| network.watched()) {
        watch_transport(&service, watched, borrower.clone(), oversubscribed)?;
    }
    Ok(Some(service))
}

/// Has the thread serve a network transport.
pub(crate) fn watch_transport(
    service: &Service,
    Watched { ready, flush_timer }: Watched,
    borrower: Borrower<Core>,
    oversubscribed: bool,
) -> io::Result<()> {
    service.watch_with_pauses(
        ready,
        Event::Readable,
        network_handler(borrower.clone(), oversubscribed),
    )?;
    let Some(timer) = flush_timer else { return Ok(()) };
    service.watch(Arc::clone(&timer), Event::Readable, move || {
        timer.on_expiry(|| borrower.try_borrow(|core| core.transports.network.flush()).is_some());
    })?;
    Ok(())
}

/// Makes progress in the application's place, and says if there was any.
fn serve(core: &mut Core) -> bool {
    core.transports.network.rearm();
    if let Some(endpoint) = &mut core.rdma_endpoint {
        endpoint.transports.network.rearm();
    }
    let moved = core.drain();
    if moved {
        // The application may be asleep in a call that this has just completed.
        core.sleepers.on_activity();
        if let Some(doorbell) = core.transports.sm().doorbell() {
            doorbell.wake();
        }
    }
    moved
}

/// The handler of the network. While the application polls for itself, the thread pauses for
/// longer and longer, but always for less time than the application spins before it sleeps.
fn network_handler(borrower: Borrower<Core>, oversubscribed: bool) -> impl FnMut() -> Duration {
    let longest = if oversubscribed { 2 * SHORTEST_PAUSE } else { LONGEST_PAUSE };
    let (mut polls, mut pause) = (0, Duration::ZERO);
    move || {
        let absent = borrower.try_borrow(|core| {
            let absent = core.wait_policy.network_polls == polls;
            serve(core);
            polls = core.wait_policy.network_polls;
            absent
        });
        pause = match absent {
            Some(true) => Duration::ZERO,
            Some(false) | None => (2 * pause).clamp(SHORTEST_PAUSE, longest),
        };
        pause
    }
}

/// Makes progress for as long as there is any to make and the application stays away.
fn serve_while_busy(borrower: &Borrower<Core>) {
    let mut last_moved = None;
    // The loop stops when another thread waits for this one to acknowledge a command. Peers that
    // still need progress will wake this thread again.
    while let Some(moved) = borrower.try_borrow(serve).filter(|_| !Service::has_commands()) {
        match last_moved {
            _ if moved => last_moved = Some(Instant::now()),
            Some(last) if last.elapsed() < LINGER => std::thread::sleep(POLL_EVERY),
            _ => return,
        }
    }
}
