use super::*;
use crate::plm::ticket::complaint;

const SECOND: Duration = Duration::from_secs(1);

fn fleet(hosts: u32, fan_out: usize, tree: bool) -> Fleet {
    let agent = vec!["ssh".to_owned()];
    let methods = vec![Method::Rsh(agent.clone()), Method::Invite { agent, for_shell: true }];
    let mut fleet =
        Fleet::new(Rules { methods, fan_out, tree, startup: 60 * SECOND, silence: 25 * SECOND });
    let login = |daemon| Login { daemon, host: format!("n{daemon}"), user: None, port: None };
    fleet.enlist((1..=hosts).map(login).collect());
    fleet
}

fn hello(fleet: &mut Fleet, number: u32) {
    static TOPOLOGY: std::sync::LazyLock<Topology> =
        std::sync::LazyLock::new(Topology::of_this_host);
    let hello = Report::Hello { hostname: "n".into(), topology: TOPOLOGY.clone() };
    fleet.report(number, hello, Duration::ZERO);
}

fn failures(fleet: &mut Fleet) -> Vec<(u32, String)> {
    let failure = |action| match action {
        Action::Deliver(number, Event::Failed(failure)) => Some((number, failure.message)),
        _ => None,
    };
    std::iter::from_fn(|| fleet.next_action()).filter_map(failure).collect()
}

#[test]
fn every_daemon_is_started_once_in_any_order_and_within_the_fan_out() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (hosts, fan_out, tree) = (random.u32(1..200), random.usize(1..9), random.bool());
        let mut fleet = fleet(hosts, fan_out, tree);
        let (mut starting, mut up, mut children) = (Vec::new(), Vec::new(), BTreeMap::new());
        while !fleet.is_ready() {
            while let Some(action) = fleet.next_action() {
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
            hello(&mut fleet, up[up.len() - 1]);
        }
        up.sort_unstable();
        assert_eq!(up, Vec::from_iter(1..=hosts), "seed {seed}");
    }
}

#[test]
fn only_the_silent_are_lost_and_our_own_sleep_is_not_their_silence() {
    let mut fleet = fleet(3, 8, true);
    (1..=2).for_each(|number| hello(&mut fleet, number));
    let mut lost = Vec::new();
    for second in 1..100 {
        let now = (3600 + second) * SECOND;
        fleet.tick(now);
        fleet.report(1, Report::Beat, now);
        lost.extend(failures(&mut fleet).into_iter().map(|(number, _)| (number, second)));
    }
    assert_eq!(lost, [(2, 25), (3, 61)]);
}

#[test]
fn a_launchers_end_counts_only_before_its_daemon_is_up_or_with_a_complaint() {
    let mut fleet = fleet(2, 8, true);
    hello(&mut fleet, 1);
    let mut end = |number, said: &str| {
        let (daemons, exit) = (vec![number], Exit::Status(255));
        fleet.launcher_ended(&Ending { daemons, program: "ssh".into(), exit, said: said.into() });
        failures(&mut fleet)
    };
    assert_eq!(end(1, "Connection reset\r\n"), []);
    let refused = "cannot start the daemon: Denied (ssh exited with status 255)";
    assert_eq!(end(2, "Welcome\nDenied\r\n"), [(2, refused.into())]);
    assert_eq!(end(1, &complaint(1, "it died")), [(1, "lost the host: it died".into())]);
}

#[test]
fn a_daemon_that_answers_after_the_end_is_sent_home() {
    let mut fleet = fleet(3, 1, true);
    fleet.broadcast(&Command::Finish { strays: true });
    assert!(fleet.is_gone() && failures(&mut fleet).is_empty());
    hello(&mut fleet, 1);
    assert_eq!(fleet.actions, [Action::Send(1, Order::Leave)]);
}

#[test]
fn a_shell_without_a_script_has_the_head_invite_that_host_and_the_rest() {
    let mut fleet = fleet(3, 1, true);
    let invited = |fleet: &mut Fleet| {
        let daemon = |action| match action {
            Action::Start(method, logins) if method::invites(&method) => Some(logins[0].daemon),
            _ => None,
        };
        Vec::from_iter(std::iter::from_fn(|| fleet.next_action()).filter_map(daemon))
    };
    let (program, exit) = (String::from("ssh"), Exit::Status(0));
    let ending =
        |number| Ending { daemons: vec![number], program: program.clone(), exit, said: "".into() };
    fleet.launcher_ended(&ending(1));
    assert_eq!(invited(&mut fleet), [1]);
    hello(&mut fleet, 1);
    assert_eq!(invited(&mut fleet), [2]);
    fleet.launcher_ended(&ending(2));
    assert_eq!(failures(&mut fleet).len(), 1);
}
