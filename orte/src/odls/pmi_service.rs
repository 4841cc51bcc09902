//! PMI-1 as `mpirun` serves it to the programs of one host that run on their own MPI library. A state
//! machine with no I/O: it turns their lines into the requests that our own ranks make, and the
//! head's replies into lines.

use std::collections::HashMap;

use opal::help::Result;

use crate::proto::name::JobId;
use crate::proto::pmi::codec::{self, Version};
use crate::proto::pmi::layout;
use crate::proto::rank::{self, Reply, Request, Service, Values, Welcome};
use crate::{error, pubsub};

/// The lengths that MPICH's own launcher allows, each with its closing zero.
const MAXES: [(&str, &str); 3] =
    [("kvsname_max", "256"), ("keylen_max", "64"), ("vallen_max", "1024")];
/// The longest `PMI_process_mapping` that fits the line which older clients read. Without a
/// mapping, they compare host names.
const MAPPING_LIMIT: usize = 900;
/// The longest line of a request to spawn.
const LINE_LIMIT: usize = 64 << 10;

/// What the host is to do for a rank.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Write this to the rank.
    Write(Vec<u8>),
    /// Tell the head that the rank joins.
    Join,
    /// Pass this request to the head.
    Ask(Request),
}

/// A request whose reply the head owes.
enum Pending {
    Init,
    Barrier,
    Finalize,
    Publish,
    Lookup,
    /// The port that is needed to unpublish this name.
    PortOf(Vec<u8>),
    Unpublish,
}

#[derive(Default)]
struct Client {
    received: Vec<u8>,
    /// The process that last joined. Its children inherit its socket, and must not speak for it.
    process: i32,
    /// What the rank was told when it joined, until it finalizes.
    welcome: Option<Welcome>,
    pending: Option<Pending>,
    unsent: Values,
    unsent_bytes: usize,
    /// The fields of the request to spawn that is being read.
    spawn: Option<HashMap<String, String>>,
}

/// The clients of a host, by rank.
#[derive(Default)]
pub struct Clients {
    clients: HashMap<u32, Client>,
    /// The key-value space of each job that has a client here.
    spaces: HashMap<JobId, Values>,
}

fn line(command: &str, fields: &[(&str, &str)]) -> Action {
    Action::Write(codec::encode(Version::One, command, fields))
}

fn success(command: &str, fields: &[(&str, &str)]) -> Action {
    line(command, &[&[("rc", "0")], fields].concat())
}

fn refusal(command: &str, why: &str) -> Action {
    line(command, &[("rc", "-1"), ("msg", why)])
}

fn response_to_init(rc: &str) -> Action {
    line("response_to_init", &[("pmi_version", "1"), ("pmi_subversion", "1"), ("rc", rc)])
}

impl Clients {
    /// Whether the rank has joined through PMI, or is about to, and has not finalized.
    pub fn is_member(&self, rank: u32) -> bool {
        self.clients.get(&rank).is_some_and(|it| it.welcome.is_some() || it.pending.is_some())
    }

    /// Forgets a rank whose connection has ended.
    pub fn remove(&mut self, rank: u32) {
        self.clients.remove(&rank);
    }

    /// Takes bytes that `process` has written to a rank's socket. An error means that they are not
    /// PMI-1.
    pub fn receive(&mut self, rank: u32, process: i32, bytes: &[u8]) -> Result<Vec<Action>> {
        self.clients.entry(rank).or_default().received.extend_from_slice(bytes);
        let mut actions = Vec::new();
        while let Some(client) = self.clients.get_mut(&rank) {
            if client.spawn.is_some() || client.received.starts_with(b"mcmd=") {
                if !client.read_spawn_line(&mut actions)? {
                    break;
                }
            } else if let Some(request) = codec::decode(Version::One, &mut client.received)? {
                if client.welcome.is_some() && client.process != process {
                    actions.extend(refuse_child(&request.command));
                } else {
                    client.process = process;
                    actions.push(client.serve(&request, &mut self.spaces));
                }
            } else {
                break;
            }
        }
        Ok(actions)
    }

    /// Takes the head's reply to those of `ranks` that wait for one.
    pub fn answer(&mut self, ranks: &[u32], reply: &Reply) -> Vec<(u32, Action)> {
        let (mut actions, mut is_stored) = (Vec::new(), false);
        for &rank in ranks {
            let Some(client) = self.clients.get_mut(&rank) else { continue };
            if let (Reply::Fenced(records), Some(welcome), false) =
                (reply, &client.welcome, is_stored)
            {
                let values = records.iter().flat_map(|(_, values)| values.clone());
                self.spaces.entry(welcome.job).or_default().extend(values);
                is_stored = true;
            }
            actions.extend(client.answer(reply).map(|action| (rank, action)));
        }
        if *reply == Reply::Done {
            let jobs = || self.clients.values().filter_map(|it| Some(it.welcome.as_ref()?.job));
            self.spaces.retain(|job, _| jobs().any(|used| used == *job));
        }
        actions
    }
}

impl Client {
    fn serve(&mut self, request: &codec::Message, spaces: &mut HashMap<JobId, Values>) -> Action {
        let field = |name| request.get(name).unwrap_or_default();
        let command = request.command.as_str();
        if command == "abort" {
            let code = field("exitcode").parse().unwrap_or(1);
            return Action::Ask(Request::Abort { code, message: String::new() });
        }
        let is_idle = self.pending.is_none();
        if command == "init" {
            if !is_idle || field("pmi_version") != "1" {
                return response_to_init("-1");
            }
            // MPICH sends `init` again for a session that follows the end of all others.
            if self.welcome.is_some() {
                return response_to_init("0");
            }
            self.pending = Some(Pending::Init);
            return Action::Join;
        }
        let unserved = |why| refusal(&format!("{command}_result"), why);
        let Some(welcome) = &self.welcome else { return unserved("init_must_come_first") };
        let name = || field("service").as_bytes().to_vec();
        let (pending, request) = match command {
            "get_maxes" => return success("maxes", &MAXES),
            "get_appnum" => return success("appnum", &[("appnum", &welcome.appnum.to_string())]),
            "get_universe_size" => {
                let size = Some(welcome.universe_size)
                    .filter(|&it| it != crate::proto::rank::INFINITE_UNIVERSE);
                return success(
                    "universe_size",
                    &[("size", &size.map_or(-1, i64::from).to_string())],
                );
            }
            "get_my_kvsname" => {
                return success("my_kvsname", &[("kvsname", &format!("kvs_{}", welcome.job))]);
            }
            "put" => {
                let (key, value) = (field("key"), field("value").as_bytes());
                self.unsent_bytes += key.len() + value.len();
                if self.unsent_bytes > rank::PUT_LIMIT {
                    return unserved("too_much_between_two_barriers");
                }
                self.unsent.insert(key.into(), value.into());
                spaces.entry(welcome.job).or_default().insert(key.into(), value.into());
                return success("put_result", &[]);
            }
            "get" => return get(welcome, spaces.get(&welcome.job), field("key")),
            _ if !is_idle => return unserved("another_request_is_waiting"),
            "barrier_in" => {
                self.unsent_bytes = 0;
                (Pending::Barrier, Request::Fence { values: std::mem::take(&mut self.unsent) })
            }
            "finalize" => (Pending::Finalize, Request::Finalize),
            "publish_name" => {
                let service = Service::Publish { name: name(), port: field("port").into() };
                if pubsub::check(&service).is_err() {
                    return refusal("publish_result", "too_long");
                }
                (Pending::Publish, Request::Service(service))
            }
            "lookup_name" => (Pending::Lookup, Request::Service(Service::Lookup { name: name() })),
            "unpublish_name" => {
                (Pending::PortOf(name()), Request::Service(Service::Lookup { name: name() }))
            }
            _ => return unserved("not_supported_by_mpirun"),
        };
        self.pending = Some(pending);
        Action::Ask(request)
    }

    fn answer(&mut self, reply: &Reply) -> Option<Action> {
        Some(match (self.pending.take()?, reply) {
            (Pending::Init, Reply::Welcome(welcome)) => {
                self.welcome = Some(welcome.clone());
                response_to_init("0")
            }
            (Pending::Init, _) => response_to_init("-1"),
            (Pending::Barrier, Reply::Fenced(_)) => line("barrier_out", &[]),
            (Pending::Barrier, _) => refusal("barrier_out", "the_job_is_ending"),
            (Pending::Finalize, _) => {
                *self = Self { received: std::mem::take(&mut self.received), ..Self::default() };
                line("finalize_ack", &[])
            }
            (Pending::Publish, Reply::Done) => success("publish_result", &[("info", "ok")]),
            (Pending::Publish, _) => refusal("publish_result", "published_already"),
            (Pending::Lookup, Reply::Found(Some(port))) => success(
                "lookup_result",
                &[("port", &String::from_utf8_lossy(port)), ("info", "ok")],
            ),
            (Pending::Lookup, _) => refusal("lookup_result", "service_not_found"),
            (Pending::PortOf(name), Reply::Found(Some(port))) => {
                self.pending = Some(Pending::Unpublish);
                Action::Ask(Request::Service(Service::Unpublish { name, port: port.clone() }))
            }
            (Pending::Unpublish, Reply::Done) => success("unpublish_result", &[("info", "ok")]),
            (Pending::PortOf(_) | Pending::Unpublish, _) => {
                refusal("unpublish_result", "service_not_found")
            }
        })
    }

    /// Reads one line of a request to spawn, and says if there was one. Such a request has a block
    /// of lines for each program, and is refused once, after the last block.
    fn read_spawn_line(&mut self, actions: &mut Vec<Action>) -> Result<bool> {
        let Some(end) = self.received.iter().position(|&byte| byte == b'\n') else {
            return match self.received.len() {
                ..LINE_LIMIT => Ok(false),
                _ => Err(error!("it sent a line of more than {} KiB", LINE_LIMIT >> 10)),
            };
        };
        let text =
            String::from_utf8_lossy(&Vec::from_iter(self.received.drain(..=end))).into_owned();
        let fields = self.spawn.get_or_insert_default();
        if let Some((key @ ("totspawns" | "spawnssofar"), value)) = text.trim().split_once('=') {
            fields.insert(key.into(), value.into());
        } else if text.trim() == "endcmd" {
            if fields.get("totspawns") == fields.get("spawnssofar") {
                actions.push(refusal("spawn_result", "mpirun_spawns_only_for_Skein_MPI"));
            }
            self.spawn = None;
        }
        Ok(true)
    }
}

/// The answer to a process that is not the one which has joined as the rank.
fn refuse_child(command: &str) -> Option<Action> {
    match command {
        "abort" => None,
        "finalize" => Some(line("finalize_ack", &[])),
        "init" => Some(response_to_init("-1")),
        _ => Some(refusal(&format!("{command}_result"), "another_process_is_the_rank")),
    }
}

fn get(welcome: &Welcome, space: Option<&Values>, key: &str) -> Action {
    let value = match key {
        "PMI_process_mapping" => {
            let nodes = (0..).map_while(|rank| welcome.nodes.of(rank));
            Some(layout::write_mapping(nodes)).filter(|text| text.len() <= MAPPING_LIMIT)
        }
        _ => space.and_then(|it| it.get(key)).map(|value| String::from_utf8_lossy(value).into()),
    };
    match value {
        Some(value) => success("get_result", &[("msg", "success"), ("value", &value)]),
        None => refusal("get_result", "key_not_found"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::nodes::Nodes;

    fn joined() -> Clients {
        let mut clients = Clients::default();
        let actions = clients.receive(0, 7, b"cmd=init pmi_version=1 pmi_subversion=2\n").unwrap();
        assert_eq!(actions, [Action::Join]);
        let welcome = Welcome {
            job: JobId(1),
            first: 0,
            parent: None,
            appnum: 0,
            universe_size: 2,
            hostname: "here".into(),
            nodes: Nodes::new(&[0, 0]),
            oversubscribed: false,
            encrypts: false,
        };
        assert_eq!(clients.answer(&[0], &Reply::Welcome(welcome)), [(0, response_to_init("0"))]);
        clients
    }

    #[test]
    fn what_is_not_served_gets_one_refusal() {
        let block =
            |n| format!("mcmd=spawn\nnprocs=1\ntotspawns=2\nspawnssofar={n}\narg1=a b\nendcmd\n");
        let spawn = block(1) + &block(2);
        for request in [&spawn, "cmd=unheard_of\n", "cmd=get key=absent\n"] {
            let mut clients = joined();
            let mut take = |byte| clients.receive(0, 7, &[byte]).unwrap();
            let actions = Vec::from_iter(request.bytes().flat_map(&mut take));
            let [Action::Write(line)] = &actions[..] else { panic!("{request}: {actions:?}") };
            assert!(String::from_utf8_lossy(line).contains(" rc=-1"), "{request}");
        }
        let second_version = Clients::default().receive(0, 7, b"cmd=init pmi_version=2\n");
        assert_eq!(second_version.unwrap(), [response_to_init("-1")]);
        assert!(joined().receive(0, 7, b"no request\n").is_err());
    }

    #[test]
    fn only_the_process_that_joined_speaks_for_the_rank() {
        let (mut clients, init) = (joined(), b"cmd=init pmi_version=1\n");
        assert_eq!(clients.receive(0, 7, init).unwrap(), [response_to_init("0")]);
        let lines = [&init[..], b"cmd=abort exitcode=1\ncmd=finalize\n"].concat();
        let answers = clients.receive(0, 8, &lines).unwrap();
        assert_eq!(answers, [response_to_init("-1"), line("finalize_ack", &[])]);
        assert!(clients.is_member(0));
    }

    #[test]
    fn a_value_comes_back_as_it_was_put() {
        let actions =
            joined().receive(0, 7, b"cmd=put key=k value=a\\ b=c d\ncmd=get key=k\n").unwrap();
        assert_eq!(
            actions[1],
            success("get_result", &[("msg", "success"), ("value", "a\\ b=c d")])
        );
    }
}
