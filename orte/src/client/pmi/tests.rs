//! Whole sessions of rank 1 of 3, against servers that replay a script.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use super::*;
use crate::client::direct::Session as _;

const KEY: Key = [7; 16];

fn piece(record: &impl Serialize) -> String {
    codec::split(&proto::to_bytes(record), 1000).next().unwrap()
}

fn place(hostname: &str) -> String {
    piece(&Location { hostname: hostname.into(), cpus: [0].into(), usable: 1 })
}

fn record(byte: u8) -> String {
    piece(&vec![("key".to_owned(), vec![byte, 0, b'\n'])])
}

/// The replies to joining, a fence, and fetching the records of ranks 0 and 2.
fn script(version: Version, mapping: Option<&str>) -> Vec<u8> {
    let one = |text: &str| format!("cmd={text}\n");
    let two = |text: &str| format!("{:>6}cmd={};", text.len() + 5, text.replace(' ', ";"));
    let either = |first, second| if version == Version::One { one(first) } else { two(second) };
    let found = |value: &str| match version {
        Version::One => one(&format!("get_result rc=0 value={value}")),
        Version::Two => two(&format!("kvs-get-response rc=0 found=TRUE value={value}")),
    };
    let mut replies = match version {
        Version::One => vec![
            one("response_to_init rc=0 pmi_version=1 pmi_subversion=1"),
            one("maxes vallen_max=1024"),
            one("my_kvsname kvsname=space"),
            one("appnum appnum=2"),
            one("universe_size size=-1"),
            mapping.map_or(one("get_result rc=-1 value=unknown"), found),
        ],
        Version::Two => vec![
            one("response_to_init rc=-1 pmi_version=2 pmi_subversion=0"),
            one("response_to_init rc=0 pmi_version=2 pmi_subversion=0"),
            two("fullinit-response rc=0 rank=1 size=3 appnum=2"),
            two("job-getid-response rc=0 jobid=space"),
            two("info-getjobattr-response rc=0 found=FALSE"),
            two(&mapping.map_or("info-getjobattr-response found=FALSE".into(), |mapping| {
                format!("info-getjobattr-response found=TRUE value={mapping}")
            })),
        ],
    };
    let put = either("put_result rc=0", "kvs-put-response rc=0");
    let barrier = either("barrier_out", "kvs-fence-response rc=0");
    let own = proto::to_bytes(&Location::here());
    replies.extend(codec::split(&own, 640).map(|_| put.clone()));
    replies.extend([barrier.clone(), found(&piece(&(JobId(5), KEY)))]);
    if mapping.is_none_or(|text| !text.ends_with("))")) {
        replies.extend(["a", "b", "b"].map(|name| found(&place(name))));
    }
    replies.extend([found(&place("b")), found(&place("b")), put, barrier]);
    replies.extend([found(&record(0)), found(&record(2))]);
    replies.concat().into_bytes()
}

fn open(near: UnixStream) -> Result<(Session, Key, Welcome)> {
    let identity = Identity::Given { rank: 1, size: 3, job: None };
    Session::open(Socket::new(near), identity, Version::One)
}

type Fetched = [Option<Vec<u8>>; 2];

fn replay(script: &[u8]) -> Result<(Key, Welcome, Fetched)> {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(script).unwrap();
    far.shutdown(Shutdown::Write).unwrap();
    let (session, key, welcome) = open(near)?;
    session.fence(&Values::new())?;
    Ok((key, welcome, [session.get(0, "key")?, session.get(2, "key")?]))
}

const MAPPING: Option<&str> = Some("(vector,(0,1,1),(1,1,2))");

#[test]
fn either_version_gives_the_job_with_or_without_a_mapping() {
    for version in [Version::One, Version::Two] {
        for mapping in [MAPPING, None, Some("(vector,(0,1")] {
            let (key, welcome, values) = replay(&script(version, mapping)).unwrap();
            assert_eq!(
                (key, welcome.job, welcome.appnum, welcome.universe_size),
                (KEY, JobId(5), 2, 3)
            );
            assert_eq!((welcome.nodes, welcome.oversubscribed), (Nodes::new(&[0, 1, 1]), true));
            assert_eq!(values, [0, 2].map(|byte| Some(vec![byte, 0, b'\n'])));
        }
    }
}

#[test]
fn a_store_that_flux_has_named_is_asked_for_by_that_name() {
    for name in ["ƒ2Tq9hXfR", "😄🚀🍉"] {
        let script = String::from_utf8(script(Version::One, MAPPING)).unwrap();
        let (near, mut far) = UnixStream::pair().unwrap();
        far.write_all(script.replace("=space", &format!("={name}")).as_bytes()).unwrap();
        drop(open(near).unwrap());
        let requests = BufReader::new(far).lines().map_while(|line| line.ok());
        let named = Vec::from_iter(requests.filter(|line| line.contains("kvsname=")));
        assert!(named.len() > 3, "{named:?}");
        assert!(named.iter().all(|line| line.contains(&format!(" kvsname={name} "))), "{named:?}");
    }
}

#[test]
fn a_server_that_stops_anywhere_gives_an_error() {
    for version in [Version::One, Version::Two] {
        let script = script(version, MAPPING);
        for cut in 0..script.len() {
            let error = replay(&script[..cut]).unwrap_err().to_string();
            assert!(error.contains("PMI server") && error.contains("closed"), "{error}");
        }
    }
}

#[test]
fn inconsistent_replies_are_named() {
    for (version, from, to, error_line) in [
        (Version::One, "vallen_max=1024", "vallen_max=2", "limits values"),
        (Version::One, "appnum=2", "appnum=two", "appnum=two"),
        (Version::One, "kvsname=space", "kvsname=a;b", "names the job"),
        (Version::One, "put_result rc=0", "put_result rc=1 msg=full", "refused \"put\" (full)"),
        (Version::One, "barrier_out", "put_result", "in place of \"barrier_out\""),
        (Version::One, "0707.", "07.", "damaged record"),
        (Version::Two, "rank=1", "rank=2", "also rank 2 of 3"),
        (Version::Two, "rc=0 pmi_version=2", "rc=0 pmi_version=3", "no version"),
    ] {
        let script = String::from_utf8(script(version, MAPPING)).unwrap().replace(from, to);
        let error = replay(script.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(error_line), "{error}");
    }
}

#[test]
fn damaged_replies_give_an_error_or_a_whole_job() {
    let mut random = fastrand::Rng::with_seed(4);
    let scripts = [script(Version::One, MAPPING), script(Version::Two, None)];
    for round in 0..4000 {
        let mut script = scripts[round % 2].clone();
        let at = random.usize(..script.len() - 8);
        let marks = [random.u8(..), random.choice(*b" =;\n-.09f").unwrap()];
        script.splice(at..at + random.usize(..8), random.choice(marks));
        if let Ok((_, welcome, _)) = replay(&script) {
            assert!(
                welcome.nodes.size() == 3 && (0..3).all(|rank| welcome.nodes.of(rank) < Some(3))
            );
        }
    }
}

#[test]
fn get_and_abort_work_while_another_thread_is_in_a_fence() {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    far.write_all(&script(Version::One, MAPPING)).unwrap();
    far.write_all(b"cmd=put_result\n").unwrap();
    let (session, ..) = open(near).unwrap();
    session.fence(&Values::new()).unwrap();
    thread::scope(|scope| {
        let fence = scope.spawn(|| session.fence(&Values::new()));
        let mut requests = BufReader::new(far).lines().map(Result::unwrap);
        assert!(requests.by_ref().filter(|line| line == "cmd=barrier_in").nth(2).is_some());

        assert_eq!(session.get(2, "key").unwrap(), Some(vec![2, 0, b'\n']));
        assert_eq!(session.get(0, "absent").unwrap(), None);
        scope.spawn(|| session.server().abort(7));
        assert_eq!(requests.next().unwrap(), "cmd=abort exitcode=7");
        drop(requests);
        assert!(fence.join().unwrap().is_err());
    });
}
