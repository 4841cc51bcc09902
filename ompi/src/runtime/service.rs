//! What the service thread does for a rank that is busy computing.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opal::btl::tcp::Tcp;
use opal::progress::handover::Visitor;
use opal::progress::service::{Event, Service};
use opal::sys::postbox::Postbox;
use opal::sys::registry::Held;
use orte::client::Client;

use crate::engine::State;

/// How long the thread stays after the last frame moved, and how often it looks in that time.
const LINGER: Duration = Duration::from_millis(2);
const LOOK_EVERY: Duration = Duration::from_micros(50);

/// How long the thread leaves the network to an application that polls it.
const SHORTEST_REST: Duration = Duration::from_micros(250);
const LONGEST_REST: Duration = Duration::from_millis(4);

/// Starts the thread, unless there is nobody to answer.
pub(crate) fn start(
    client: &Arc<Client>,
    state: &State,
    visitor: &Visitor<State>,
    bell: Option<Arc<Postbox>>,
) -> io::Result<Option<Service>> {
    let (network, crowded) = (&state.transports.network, state.patience.crowded);
    if client.launcher().is_none() && bell.is_none() && !network.is_open() {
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
    if client.is_heard() {
        crate::diagnosis::answer_surveys(&service, client, visitor.clone())?;
    }
    if let Some(bell) = bell {
        let visitor = visitor.clone();
        service.watch(Arc::clone(&bell), Event::Readable, move || {
            while let Ok(Some(_nudge)) = bell.receive() {}
            stand_in(&visitor);
        })?;
    }
    let second = state.channel.as_ref().map(|channel| &channel.transports.network);
    for openib in [network].into_iter().chain(second).flat_map(|network| &network.openib) {
        let attend = attend(visitor.clone(), crowded);
        service.watch_with_rests(openib.watched(), Event::Readable, attend)?;
    }
    if let Some(tcp) = &network.tcp {
        watch_tcp(&service, tcp, visitor.clone(), crowded)?;
    }
    Ok(Some(service))
}

/// Has the thread serve the TCP transport.
pub(crate) fn watch_tcp(
    service: &Service,
    tcp: &Tcp,
    visitor: Visitor<State>,
    crowded: bool,
) -> io::Result<()> {
    let (sockets, reminder) = tcp.watched();
    service.watch_with_rests(sockets, Event::Readable, attend(visitor.clone(), crowded))?;
    service.watch(Arc::clone(&reminder), Event::Readable, move || {
        reminder.ring(|| visitor.visit(|state| state.transports.network.flush()).is_some());
    })?;
    Ok(())
}

/// Makes progress in the application's place, and says if there was any.
fn serve(state: &mut State) -> bool {
    state.transports.network.rearm();
    if let Some(channel) = &mut state.channel {
        channel.transports.network.rearm();
    }
    let moved = state.drain();
    if moved {
        // The application may be asleep in a call that this has just completed.
        state.sleepers.stir();
        if let Some(door) = state.transports.sm().door() {
            door.wake();
        }
    }
    moved
}

/// The handler of the network. While the application polls for itself, it rests for longer and
/// longer, but not for as long as the application waits before it sleeps.
fn attend(visitor: Visitor<State>, crowded: bool) -> impl FnMut() -> Duration {
    let longest = if crowded { 2 * SHORTEST_REST } else { LONGEST_REST };
    let (mut polls, mut rest) = (0, Duration::ZERO);
    move || {
        let absent = visitor.visit(|state| {
            let absent = state.patience.network_polls == polls;
            serve(state);
            polls = state.patience.network_polls;
            absent
        });
        rest = match absent {
            Some(true) => Duration::ZERO,
            Some(false) | None => (2 * rest).clamp(SHORTEST_REST, longest),
        };
        rest
    }
}

/// Makes progress for as long as there is any to make and the application stays away.
fn stand_in(visitor: &Visitor<State>) {
    let mut last_moved = None;
    while let Some(moved) = visitor.visit(serve) {
        match last_moved {
            _ if moved => last_moved = Some(Instant::now()),
            Some(last) if last.elapsed() < LINGER => std::thread::sleep(LOOK_EVERY),
            _ => return,
        }
    }
}
