//! Connectors on real sockets, over loopback only.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use opal::mca::Settings;
use opal::net::{Connector, Event, Network, PeerId};
use opal::sys::registry::{Resource, inventory};
use socket2::{Domain, SockRef, Socket, Type};

const KEY: [u8; 16] = [7; 16];
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

fn id(rank: usize) -> PeerId {
    PeerId(1, rank as u64)
}

fn loopback() -> Settings {
    let mut settings = Settings::default();
    settings.btl_tcp_if_include = Some("lo".into());
    settings
}

fn open(rank: usize, timeout: Duration) -> Connector {
    Connector::open(&Network::new(&loopback()).unwrap(), KEY, id(rank), timeout).unwrap()
}

/// Polls the connectors whose descriptors ask for it, until there are `count` events.
fn events(ends: &mut [Connector], count: usize) -> Vec<(usize, Event)> {
    let (start, mut events) = (Instant::now(), Vec::new());
    while events.len() < count {
        assert!(start.elapsed() < LONG_TIMEOUT, "only {events:?}");
        let mut fds: Vec<_> =
            ends.iter().map(|end| PollFd::new(end.as_fd(), PollFlags::POLLIN)).collect();
        let _ = poll(&mut fds, 1000u16);
        let ready: Vec<_> = (0..fds.len()).filter(|&at| fds[at].any() == Some(true)).collect();
        for at in ready {
            events.extend(ends[at].poll().into_iter().map(|event| (at, event)));
        }
    }
    events.sort_by_key(|&(at, _)| at);
    events
}

/// The two ends of the next connection, after checking that bytes cross it.
fn connection(ends: &mut [Connector], expected: u64) -> Vec<opal::net::Socket> {
    let streams = events(ends, 2).into_iter().map(|(at, event)| match event {
        Event::Connected { peer, generation, mut stream } => {
            assert_eq!((peer, generation), (id(1 - at), expected));
            stream.write_all(&[at as u8]).unwrap();
            stream
        }
        Event::Failed { tried, .. } => panic!("{tried}"),
    });
    let mut streams: Vec<_> = streams.collect();
    for (at, stream) in streams.iter_mut().enumerate() {
        poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLIN)], 60_000u16).unwrap();
        let mut byte = [9];
        stream.read_exact(&mut byte).unwrap();
        assert_eq!(byte, [1 - at as u8]);
    }
    streams
}

#[test]
fn either_end_replaces_a_connection_that_the_other_thinks_sound() {
    let mut ends = [open(0, LONG_TIMEOUT), open(1, LONG_TIMEOUT)];
    let mut kept = Vec::new();
    for (caller, after) in [0, 1, 1, 0].into_iter().zip(0..) {
        let contact = ends[1 - caller].contact().to_string().parse().unwrap();
        ends[caller].dial(id(1 - caller), &contact, after);
        kept.push(connection(&mut ends, after + 1));
    }
}

fn dial(ends: &mut [Connector], from: usize, to: usize) {
    let contact = ends[to].contact();
    ends[from].dial(id(to), &contact, 0);
}

fn address(end: &Connector) -> SocketAddr {
    Network::new(&loopback()).unwrap().candidates(&end.contact())[0]
}

fn failure(ends: &mut [Connector]) -> String {
    match events(ends, 1).pop().unwrap() {
        (_, Event::Failed { tried, .. }) => tried,
        (_, other) => panic!("{other:?}"),
    }
}

fn readable(end: &impl AsFd, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
}

/// Runs the calling test again in a process of its own, and is true only there.
fn in_own_process(variables: &[(&str, &str)]) -> bool {
    if std::env::var_os("SKEIN_TEST_ALONE").is_some() {
        return true;
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .env("SKEIN_TEST_ALONE", "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    false
}

#[test]
fn every_loopback_address_carries_tcp_and_udp() {
    for only in Network::new(&loopback()).unwrap().addresses() {
        let mut settings = loopback();
        settings.btl_tcp_if_include = Some(only.to_string());
        let network = Network::new(&settings).unwrap();
        let mut ends =
            [0, 1].map(|rank| Connector::open(&network, KEY, id(rank), LONG_TIMEOUT).unwrap());
        dial(&mut ends, 1, 0);
        assert_eq!(connection(&mut ends, 1)[1].peer_address().unwrap().ip(), only);

        let [from, to] = [(); 2].map(|()| network.bind_udp().unwrap());
        let contact = network.contact(to.local_addr().unwrap().port());
        from.send_to(b"abc", network.candidates(&contact)[0]).unwrap();
        assert!(readable(&to, 60_000));
        assert_eq!(to.recv(&mut [0; 8]).unwrap(), 3);
    }
}

#[test]
fn a_connection_is_ready_for_use_and_leaves_the_connector_asleep() {
    let ends = std::thread::spawn(|| [open(0, LONG_TIMEOUT), open(1, LONG_TIMEOUT)]);
    let mut ends = ends.join().unwrap();
    dial(&mut ends, 0, 1);
    let mut streams = connection(&mut ends, 1);
    dial(&mut ends, 0, 1);
    for (stream, end) in streams.iter_mut().zip(&ends) {
        let socket = SockRef::from(&*stream);
        assert!(socket.nonblocking().unwrap() && socket.tcp_nodelay().unwrap());
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(LONG_TIMEOUT));
        for fd in [stream.as_fd(), end.as_fd()] {
            assert_eq!(fcntl(fd, FcntlArg::F_GETFD), Ok(libc::FD_CLOEXEC));
            assert!(inventory().0.contains(&Resource::Descriptor(fd.as_raw_fd())));
        }
        stream.write_all(b"for the user").unwrap();
        assert!(!readable(end, 300));
    }
}

#[test]
fn hundreds_of_peers_dial_one_listener_at_once() {
    const PEERS: usize = 400;
    if !in_own_process(&[]) {
        return;
    }
    let (_, most) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, most, most).unwrap();
    let mut ends: Vec<_> = (0..=PEERS).map(|rank| open(rank, LONG_TIMEOUT)).collect();
    // The listener is the leader of half of the connections.
    let hub = PEERS / 2;
    let callers = (0..=PEERS).filter(|&rank| rank != hub);
    callers.clone().for_each(|rank| dial(&mut ends, rank, hub));
    let made = events(&mut ends, 2 * PEERS).into_iter().map(|(at, event)| match event {
        Event::Connected { peer, generation: 1, .. } => (id(at), peer),
        other => panic!("{other:?}"),
    });
    let mut expected: Vec<_> = callers.flat_map(|r| [(id(r), id(hub)), (id(hub), id(r))]).collect();
    let mut made: Vec<_> = made.collect();
    made.sort();
    expected.sort();
    assert_eq!(made, expected);
}

#[test]
fn garbage_and_silence_neither_block_a_peer_nor_are_reported() {
    let mut ends = [open(0, LONG_TIMEOUT), open(1, LONG_TIMEOUT)];
    let (target, mut rng) = (address(&ends[0]), fastrand::Rng::with_seed(1));
    let mut outsiders = Vec::new();
    for n in 0..200 {
        let mut stream = TcpStream::connect(target).unwrap();
        if n % 10 == 9 {
            stream.write_all(&(0..n).map(|_| rng.u8(..)).collect::<Vec<_>>()).unwrap();
        }
        outsiders.push(stream);
        assert!(ends[0].poll().is_empty());
    }
    dial(&mut ends, 1, 0);
    connection(&mut ends, 1);
    for dropped in [0, 9, 199] {
        assert!(readable(&outsiders[dropped], 60_000));
        assert!(!matches!(outsiders[dropped].read(&mut [0]), Ok(1)));
    }
}

#[test]
fn a_failed_dial_says_why_and_releases_everything() {
    if !in_own_process(&[]) {
        return;
    }
    let (brief, network) = (Duration::from_millis(600), Network::new(&loopback()).unwrap());
    let other_job = Connector::open(&network, [8; 16], id(1), LONG_TIMEOUT).unwrap();
    let target = address(&other_job);
    let mut ends = [open(0, brief), other_job];
    let held = inventory().0.len();

    dial(&mut ends, 0, 1);
    let tried = failure(&mut ends[..1]);
    assert!(tried.contains(&format!("{target} (connected, but the handshake got no")), "{tried}");
    assert_eq!(inventory().0.len(), held);

    dial(&mut ends, 0, 1);
    let tried = failure(&mut ends);
    assert!(tried.contains("another job's"), "{tried}");

    // A port that is bound, so that nothing else can have it, but not listening.
    let closed = Socket::new(Domain::for_address(target), Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::new(target.ip(), 0).into()).unwrap();
    let target = closed.local_addr().unwrap().as_socket().unwrap();
    let mut settings = loopback();
    settings.btl_tcp_if_include = Some(target.ip().to_string());
    let contact = Network::new(&settings).unwrap().contact(target.port());
    ends[0].dial(id(1), &contact, 0);
    let tried = failure(&mut ends);
    assert!(tried.contains(&format!("{target} (connection refused)")), "{tried}");
}

#[test]
fn time_in_which_the_process_did_not_run_is_not_counted() {
    let mut ends = [open(0, Duration::from_secs(3)), open(1, LONG_TIMEOUT)];
    dial(&mut ends, 0, 1);
    std::thread::sleep(Duration::from_millis(3200));
    assert!(ends[0].poll().is_empty());
    connection(&mut ends, 1);
}

#[test]
fn a_listener_without_descriptors_pauses_and_then_recovers() {
    if !in_own_process(&[]) {
        return;
    }
    let mut ends = [open(0, LONG_TIMEOUT), open(1, LONG_TIMEOUT)];
    dial(&mut ends, 1, 0);
    setrlimit(RLIMIT_NOFILE, 64, 64).unwrap();
    let hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
    let (start, mut wakes) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(400) {
        assert!(readable(&ends[0], 60_000) && ends[0].poll().is_empty());
        wakes += 1;
    }
    assert!(wakes < 60, "{wakes}");
    drop(hoard);
    connection(&mut ends, 1);
}

#[test]
fn a_full_port_range_is_named() {
    let first = open(0, LONG_TIMEOUT);
    let udp = Network::new(&loopback()).unwrap().bind_udp().unwrap();
    let network = |port: u16| {
        let mut settings = loopback();
        (settings.btl_tcp_port_min_v4, settings.btl_tcp_port_range_v4) =
            (Some(port.into()), Some(1));
        Network::new(&settings).unwrap()
    };
    let port = first.contact().port();
    let error =
        Connector::open(&network(port), KEY, id(1), LONG_TIMEOUT).err().unwrap().to_string();
    assert!(error.contains(&format!("no TCP port in {port}-{port} is free")), "{error}");
    let error = network(udp.local_addr().unwrap().port()).bind_udp().unwrap_err().to_string();
    assert!(error.contains("no UDP port in") && error.contains("btl_tcp_ports"), "{error}");
}

#[test]
fn hydras_variables_are_read_and_passed_on_but_ours_are_stronger() {
    if !in_own_process(&[("HYDRA_IFACE", "absent0"), ("MPIEXEC_PORT_RANGE", "50000:50100")]) {
        return;
    }
    let settings = Settings::load().unwrap();
    let error = Network::new(&settings).unwrap_err().to_string();
    assert!(error.starts_with("HYDRA_IFACE: btl_tcp_if_include=absent0 leaves no"), "{error}");
    assert!(settings.variables().any(|v| v == ("OMPI_MCA_btl_tcp_ports".into(), "50000:50100")));

    let settings = Settings::load_with(&[("oob_tcp_if_include".into(), "lo".into())]).unwrap();
    let network = Network::new(&settings).unwrap();
    let ends = [0, 1].map(|rank| Connector::open(&network, KEY, id(rank), LONG_TIMEOUT).unwrap());
    assert!(ends.iter().all(|end| (50000..=50100).contains(&end.contact().port())));
}
