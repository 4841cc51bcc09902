use super::*;
use crate::plm::ticket::error_line;

const SECOND: Duration = Duration::from_secs(1);

fn set(hosts: u32, fan_out: usize, tree: bool) -> DaemonSet {
    let agent = vec!["ssh".to_owned()];
    let methods = vec![Method::Rsh(agent.clone()), Method::Invite { agent, for_shell: true }];
    let mut set = DaemonSet::new(Rules {
        methods,
        fan_out,
        tree,
        startup: 60 * SECOND,
        silence: 25 * SECOND,
    });
    let login = |daemon| Login { daemon, host: format!("n{daemon}"), user: None, port: None };
    set.start_daemons((1..=hosts).map(login).collect());
    set
}

fn hello(set: &mut DaemonSet, number: u32) {
    static TOPOLOGY: std::sync::LazyLock<Topology> =
        std::sync::LazyLock::new(Topology::of_this_host);
    let hello = Report::Hello { hostname: "n".into(), topology: TOPOLOGY.clone() };
    set.on_report(number, hello, Duration::ZERO);
}

fn failures(set: &mut DaemonSet) -> Vec<(u32, String)> {
    let failure = |action| match action {
        Action::Deliver(number, Event::Failed(failure)) => Some((number, failure.message)),
        _ => None,
    };
    std::iter::from_fn(|| set.next_action()).filter_map(failure).collect()
}

#[test]
fn every_daemon_is_started_once_in_any_order_and_within_the_fan_out() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (hosts, fan_out, tree) = (random.u32(1..200), random.usize(1..9), random.bool());
        let mut set = set(hosts, fan_out, tree);
        let (mut starting, mut up, mut children) = (Vec::new(), Vec::new(), BTreeMap::new());
        while !set.is_ready() {
            while let Some(action) = set.next_action() {
                let (parent, logins) = match action {
                    Action::Start(_, logins) => (0, logins),
                    Action::Send(parent, Order::Start { logins, .. }) => (parent, logins),
                    _ => continue,
                };
                assert!(parent == 0 || (tree && up.contains(&parent)), "seed {seed}");
                *children.entry(parent).or_insert(0) += logins.len();
                starting.extend(logins.iter().map(|login| login.daemon));
            }
            let widest = if tree { *children.values().max().unwrap() } else { starting.len() };
            assert!(widest <= fan_out, "seed {seed}");
            up.push(starting.swap_remove(random.usize(..starting.len())));
            hello(&mut set, up[up.len() - 1]);
        }
        up.sort_unstable();
        assert_eq!(up, Vec::from_iter(1..=hosts), "seed {seed}");
    }
}

#[test]
fn only_the_silent_are_lost_and_our_own_sleep_is_not_their_silence() {
    let mut set = set(3, 8, true);
    (1..=2).for_each(|number| hello(&mut set, number));
    let mut lost = Vec::new();
    for second in 1..100 {
        let now = (3600 + second) * SECOND;
        set.tick(now);
        set.on_report(1, Report::Beat, now);
        lost.extend(failures(&mut set).into_iter().map(|(number, _)| (number, second)));
    }
    assert_eq!(lost, [(2, 25), (3, 61)]);
}

#[test]
fn a_launchers_end_counts_only_before_its_daemon_is_up_or_with_a_complaint() {
    let mut set = set(2, 8, true);
    hello(&mut set, 1);
    let mut end = |number, said: &str| {
        let (daemons, exit) = (vec![number], Exit::Status(255));
        set.on_launcher_exit(&Ending { daemons, program: "ssh".into(), exit, said: said.into() });
        failures(&mut set)
    };
    assert_eq!(end(1, "Connection reset\r\n"), []);
    let refused = "cannot start the daemon: Denied (ssh exited with status 255)";
    assert_eq!(end(2, "Welcome\nDenied\r\n"), [(2, refused.into())]);
    assert_eq!(end(1, &error_line(1, "it died")), [(1, "lost the host: it died".into())]);
}

#[test]
fn a_daemon_that_answers_after_the_end_is_sent_home() {
    let mut set = set(3, 1, true);
    set.broadcast(&Command::Finish { strays: true });
    assert!(set.is_gone() && failures(&mut set).is_empty());
    hello(&mut set, 1);
    assert_eq!(set.actions, [Action::Send(1, Order::Leave)]);
}

#[test]
fn a_shell_without_a_script_has_the_head_invite_that_host_and_the_rest() {
    let mut set = set(3, 1, true);
    let invited = |set: &mut DaemonSet| {
        let daemon = |action| match action {
            Action::Start(method, logins) if method::invites(&method) => Some(logins[0].daemon),
            _ => None,
        };
        Vec::from_iter(std::iter::from_fn(|| set.next_action()).filter_map(daemon))
    };
    let (program, exit) = (String::from("ssh"), Exit::Status(0));
    let ending =
        |number| Ending { daemons: vec![number], program: program.clone(), exit, said: "".into() };
    set.on_launcher_exit(&ending(1));
    assert_eq!(invited(&mut set), [1]);
    hello(&mut set, 1);
    assert_eq!(invited(&mut set), [2]);
    set.on_launcher_exit(&ending(2));
    assert_eq!(failures(&mut set).len(), 1);
}
