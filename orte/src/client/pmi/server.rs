//! The commands of a PMI server, the same in both versions. Knows nothing of what we store there.
//!
//! An error here completes a sentence about the server, which it calls "it".

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use opal::help::{Error, Result};

use super::server_error;
use super::socket::Socket;
use crate::client::direct;
use crate::error;
use crate::proto::pmi::codec::{self, Message, Version};
use crate::util::lock;

/// How long a request that depends on no other rank may go unanswered.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);
/// The largest job size that we accept from a server.
const SIZE_LIMIT: i64 = 1 << 24;
/// The longest value that we put. With the longest names, the request fits a line of 1024 bytes.
const VALUE_LIMIT: usize = 640;
const NAME_LIMIT: usize = 256;

/// What the launcher's variables say of this process.
pub enum Identity {
    /// The launcher has set `PMI_FD`. Only Slurm also names the job.
    Given { rank: i64, size: i64, job: Option<String> },
    /// The launcher has set `PMI_PORT`. The server gives the rank and size for this `PMI_ID`.
    Ticket(i64),
}

/// A server that has accepted us.
pub struct Server {
    pub rank: u32,
    pub size: u32,
    pub appnum: u32,
    /// The longest value for [`put`](Self::put), in characters.
    pub value_limit: usize,
    /// The name of the job's store.
    space: String,
    version: Version,
    socket: Socket,
    /// Bytes not yet decoded. Held from a request to its reply: servers allow no pipelining.
    received: Mutex<Vec<u8>>,
}

impl Server {
    /// Introduces this process in the `preferred` version, or in PMI-2 if the server refuses PMI-1.
    pub fn greet(socket: Socket, identity: Identity, preferred: Version) -> Result<Self> {
        let mut server = Self {
            rank: 0,
            size: 0,
            appnum: 0,
            value_limit: VALUE_LIMIT,
            space: String::new(),
            version: Version::One,
            socket,
            received: Mutex::default(),
        };
        let (rank, size, job) = match identity {
            Identity::Given { rank, size, job } => (rank, size, job),
            Identity::Ticket(id) => server.query_rank(id).map(|(rank, size)| (rank, size, None))?,
        };
        if !(0..size).contains(&rank) || size > SIZE_LIMIT {
            return Err(error!("it calls this process rank {rank} of {size}"));
        }
        (server.rank, server.size) = (rank as u32, size as u32);

        let appnum = if preferred == Version::One && server.init("1", "1")? {
            server.open_one()?
        } else if server.init("2", "0")? {
            server.version = Version::Two;
            server.open_two(job.as_deref())?
        } else {
            return Err(error!("it speaks no version of PMI that we offered"));
        };
        // Slurm gives -1 as the appnum.
        server.appnum = appnum.try_into().unwrap_or(0);
        if server.space.len() > NAME_LIMIT || !codec::is_plain(&server.space) {
            return Err(error!("it names the job \"{:.60}\"", server.space.escape_debug()));
        }
        Ok(server)
    }

    fn query_rank(&self, id: i64) -> Result<(i64, i64)> {
        self.order("initack", &[("pmiid", &id.to_string())], "initack")?;
        let mut received = lock(&self.received);
        let mut next = |name| self.expect(&mut received, "set", Some(REPLY_TIMEOUT))?.number(name);
        let (size, rank, _) = (next("size")?, next("rank")?, next("debug")?);
        Ok((rank, size))
    }

    fn init(&self, major: &str, minor: &str) -> Result<bool> {
        let fields = [("pmi_version", major), ("pmi_subversion", minor)];
        let reply = self.ask("init", &fields, "response_to_init", Some(REPLY_TIMEOUT))?;
        Ok(reply.succeeded()? && reply.text("pmi_version")? == major)
    }

    /// Reads the limits and the store's name in PMI-1, and returns the appnum.
    fn open_one(&mut self) -> Result<i64> {
        let longest = self.order("get_maxes", &[], "maxes")?.number("vallen_max")?;
        if longest < 16 {
            return Err(error!("it limits values to {longest} bytes"));
        }
        // The server's limit counts a terminating zero.
        self.value_limit = (longest - 1).min(VALUE_LIMIT as i64) as usize;
        self.space = self.order("get_my_kvsname", &[], "my_kvsname")?.text("kvsname")?.into();
        self.order("get_appnum", &[], "appnum")?.number("appnum")
    }

    fn open_two(&mut self, job: Option<&str>) -> Result<i64> {
        let rank = self.rank.to_string();
        let mut fields = vec![("pmirank", rank.as_str()), ("threaded", "FALSE")];
        fields.extend(job.filter(|job| codec::is_plain(job)).map(|job| ("pmijobid", job)));
        let reply = self.order("fullinit", &fields, "fullinit-response")?;
        let (rank, size) = (reply.number("rank")?, reply.number("size")?);
        if (rank, size) != (self.rank.into(), self.size.into()) {
            let (first, of) = (self.rank, self.size);
            return Err(error!("it calls rank {first} of {of} also rank {rank} of {size}"));
        }
        self.space = self.order("job-getid", &[], "job-getid-response")?.text("jobid")?.into();
        reply.number("appnum")
    }

    /// How many processes the job's hosts have room for, if the launcher knows.
    pub fn universe_size(&self) -> Result<Option<u32>> {
        let size = match self.version {
            Version::One => {
                let reply =
                    self.ask("get_universe_size", &[], "universe_size", Some(REPLY_TIMEOUT))?;
                reply.get("size").map(String::from)
            }
            Version::Two => self.attribute("universeSize")?,
        };
        Ok(size.and_then(|size| size.parse().ok()))
    }

    /// A fact about the job that the launcher itself has stored.
    pub fn attribute(&self, key: &str) -> Result<Option<String>> {
        match self.version {
            Version::One => self.get(key),
            Version::Two => {
                self.look_up("info-getjobattr", &[("key", key)], "info-getjobattr-response")
            }
        }
    }

    /// Stores a value, which every rank can get after the next barrier. A key is used only once.
    pub fn put(&self, key: &str, value: &str) -> Result<()> {
        let fields = [("kvsname", self.space.as_str()), ("key", key), ("value", value)];
        match self.version {
            Version::One => self.order("put", &fields, "put_result"),
            Version::Two => self.order("kvs-put", &fields[1..], "kvs-put-response"),
        }
        .map(drop)
    }

    pub fn get(&self, key: &str) -> Result<Option<String>> {
        let space = self.space.as_str();
        match self.version {
            Version::One => self.look_up("get", &[("kvsname", space), ("key", key)], "get_result"),
            Version::Two => {
                let fields = [("jobid", space), ("srcid", "-1"), ("key", key)];
                self.look_up("kvs-get", &fields, "kvs-get-response")
            }
        }
    }

    /// Sends a request to the name service, given the command and answer of each version. Returns
    /// the reply only if it reports success.
    fn about_name(
        &self,
        [one, two]: [(&str, &str); 2],
        name: &str,
        port: Option<&str>,
    ) -> Result<Option<Message>> {
        let ((command, answer), key, last) = match self.version {
            Version::One => (one, "service", None),
            Version::Two => (two, "name", Some(("infokeycount", "0"))),
        };
        let fields = [Some((key, name)), port.map(|port| ("port", port)), last];
        let fields = Vec::from_iter(fields.into_iter().flatten());
        let reply = self.ask(command, &fields, answer, Some(REPLY_TIMEOUT))?;
        // Slurm's PMI-1 has no `rc` here.
        let is_ok = reply.succeeded()? && reply.get("info").is_none_or(|info| info == "ok");
        Ok(is_ok.then_some(reply))
    }

    /// Waits, however long it takes, until every rank has called this.
    pub fn barrier(&self) -> Result<()> {
        let (command, answer) = match self.version {
            Version::One => ("barrier_in", "barrier_out"),
            Version::Two => ("kvs-fence", "kvs-fence-response"),
        };
        accepted(command, self.ask(command, &[], answer, None)?).map(drop)
    }

    fn look_up(
        &self,
        command: &str,
        fields: &[(&str, &str)],
        answer: &str,
    ) -> Result<Option<String>> {
        let reply = self.ask(command, fields, answer, Some(REPLY_TIMEOUT))?;
        let absent = reply.get("found").is_some_and(|found| !found.eq_ignore_ascii_case("true"));
        if absent || !reply.succeeded()? {
            return Ok(None);
        }
        Ok(Some(reply.text("value")?.into()))
    }

    /// Sends a request that must succeed within [`REPLY_TIMEOUT`].
    fn order(&self, command: &str, fields: &[(&str, &str)], answer: &str) -> Result<Message> {
        accepted(command, self.ask(command, fields, answer, Some(REPLY_TIMEOUT))?)
    }

    fn ask(
        &self,
        command: &str,
        fields: &[(&str, &str)],
        answer: &str,
        timeout: Option<Duration>,
    ) -> Result<Message> {
        let mut received = lock(&self.received);
        let sent = self.socket.send(&codec::encode(self.version, command, fields));
        sent.map_err(|error| error!("it closed the connection ({error})"))?;
        self.expect(&mut received, answer, timeout)
    }

    fn expect(
        &self,
        received: &mut Vec<u8>,
        answer: &str,
        timeout: Option<Duration>,
    ) -> Result<Message> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            match codec::decode(self.version, received)? {
                Some(reply) if reply.command == answer => return Ok(reply),
                Some(reply) => {
                    let command = reply.command.escape_debug().to_string();
                    return Err(error!("it sent \"{command:.40}\" in place of \"{answer}\""));
                }
                None => self.socket.receive(received, deadline).map_err(Error::new)?,
            }
        }
    }
}

impl direct::Server for Server {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn publish(&self, name: &str, port: &[u8]) -> Result<()> {
        let [piece] = &Vec::from_iter(codec::split(port, self.value_limit))[..] else {
            let most = (self.value_limit - 1) / 2;
            return Err(error!(
                "port_name is too long for srun or mpiexec, which keep {most} bytes"
            ));
        };
        let commands =
            [("publish_name", "publish_result"), ("name-publish", "name-publish-response")];
        let reply = self.about_name(commands, name, Some(piece)).map_err(server_error)?;
        reply.map(drop).ok_or(error!("srun or mpiexec refuses the name; start the job with mpirun"))
    }

    fn unpublish(&self, name: &str) -> Result<()> {
        let commands =
            [("unpublish_name", "unpublish_result"), ("name-unpublish", "name-unpublish-response")];
        self.about_name(commands, name, None).map(drop).map_err(server_error)
    }

    fn lookup(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let commands = [("lookup_name", "lookup_result"), ("name-lookup", "name-lookup-response")];
        let (reply, mut port) =
            (self.about_name(commands, name, None).map_err(server_error)?, Vec::new());
        let piece = reply.as_ref().and_then(|reply| reply.get("port").or(reply.get("value")));
        Ok(piece.filter(|it| matches!(codec::append(it, &mut port), Ok(false))).map(|_| port))
    }

    fn finalize(&self) -> Result<()> {
        let answer = match self.version {
            Version::One => "finalize_ack",
            Version::Two => "finalize-response",
        };
        self.order("finalize", &[], answer).map(drop).map_err(server_error)
    }

    /// Has the launcher end every rank. Waits for no other thread's reply.
    fn abort(&self, status: u8) {
        let status = status.to_string();
        let fields = [("exitcode", status.as_str()), ("isworld", "TRUE"), ("msg", "abort")];
        let count = if self.version == Version::One { 1 } else { fields.len() };
        self.socket.send_last(&codec::encode(self.version, "abort", &fields[..count]));
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn accepted(command: &str, reply: Message) -> Result<Message> {
    if reply.succeeded()? {
        return Ok(reply);
    }
    let why = reply.get("errmsg").or(reply.get("msg")).unwrap_or("no reason given");
    Err(error!("it refused \"{command}\" ({why:.200})"))
}
