//! How a daemon gets its ticket (the job's key and the head's address) if its launcher passes no
//! standard input. The daemon's command line then has an *invitation*, which holds no secret.
//!
//! The daemon makes a key pair, and sends the public key to the head's [`TicketServer`]. Anybody
//! could do that, so the daemon also writes the key where only its user can: in a file that the
//! head can see, or else on the launcher's standard error. The head then encrypts the ticket to
//! that key, using its own key pair, whose public half is in the invitation.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opal::help::Result;
use opal::mca::Settings;
use opal::net::hex;
use opal::net::{KeyPair, PublicKey};
use serde::{Deserialize, Serialize};

use super::ticket::{Ticket, from_word, to_word};
use crate::oob::{self, Oob};
use crate::proto::name::JobId;
use crate::proto::{Key, to_bytes};
use crate::reactor::Reactor;
use crate::{error, sys};

/// The argument of `orted` that the invitation follows.
pub const FLAG: &str = "--invitation";
const TICKET_SERVER: u32 = 0;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Invitation {
    job: JobId,
    contact: String,
    /// The key of the ticket server's channel. It is public, and only keeps out stray connections.
    channel: Key,
    head: PublicKey,
    /// The parameters that choose a network.
    parameters: Vec<(String, String)>,
    /// Directories that the two hosts may share.
    places: Vec<OsString>,
}

/// A daemon's request for its ticket.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Claim {
    daemon: u32,
    key: PublicKey,
}

/// The ticket server's answer to a claim.
#[derive(Serialize, Deserialize)]
enum Answer {
    /// The server has found no file, so the daemon must write its voucher to standard error.
    Vouch,
    Ticket(Vec<u8>),
}

impl Invitation {
    /// The arguments for daemon `number`. They need no quotes.
    pub fn arguments(&self, number: u32) -> [String; 3] {
        [FLAG.into(), number.to_string(), to_word(self)]
    }

    /// The *voucher* of a claim: the line that the daemon writes to prove that our user made the
    /// claim.
    fn voucher(&self, claim: &Claim) -> String {
        format!("skein-orted-key {}\n", to_word(&(self.head, claim)))
    }

    /// The files in which a claim's voucher may be.
    fn files(&self, claim: &Claim) -> impl Iterator<Item = PathBuf> {
        let name = format!(".skein-key-{}", hex::encode(&claim.key[..16]));
        self.places.iter().map(move |place| Path::new(place).join(&name))
    }

    /// Whether our own user has left the claim's voucher in one of those files.
    fn is_vouched_on_disk(&self, claim: &Claim) -> bool {
        let line = self.voucher(claim);
        let holds_line = |path: PathBuf| -> io::Result<bool> {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let file = File::options().read(true).custom_flags(flags).open(path)?;
            let (about, mut text) = (file.metadata()?, String::new());
            let is_private = about.uid() == nix::unistd::geteuid().as_raw()
                && about.mode() & 0o022 == 0
                && about.is_file();
            Ok(is_private && file.take(1024).read_to_string(&mut text).is_ok() && text == line)
        };
        self.files(claim).any(|path| holds_line(path).unwrap_or(false))
    }
}

/// The head's end, which hands out tickets. It is open only while daemons are awaited.
pub struct TicketServer {
    pub invitation: Invitation,
    oob: Oob,
    keys: KeyPair,
    /// The claims that nothing vouches for yet, by the caller's number.
    claims: BTreeMap<u32, Claim>,
}

impl TicketServer {
    pub fn open(reactor: &Reactor, settings: &Settings, ticket: &Ticket) -> Result<Self> {
        let (channel, keys) = (sys::random()?, KeyPair::generate());
        let oob = Oob::open(reactor, settings, ticket.job, channel, TICKET_SERVER, None)?;
        let mut parameters = ticket.parameters.clone();
        parameters.retain(|(name, _)| name.starts_with("oob") || name.starts_with("btl_"));
        let places =
            std::env::var_os("HOME").into_iter().chain(crate::sys::working_directory().ok());
        let (contact, head, places) = (oob.contact(), keys.public(), places.collect());
        let invitation = Invitation { job: ticket.job, contact, channel, head, parameters, places };
        Ok(Self { invitation, oob, keys, claims: BTreeMap::new() })
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.oob.timeout()
    }

    /// Serves the callers. `has_said` tells whether the launcher of a daemon has written a line.
    pub fn poll(&mut self, ticket: &Ticket, has_said: impl Fn(u32, &str) -> bool) {
        let mut granted = Vec::new();
        for event in self.oob.poll() {
            match event {
                oob::Event::Message { peer, bytes } => match postcard::from_bytes(&bytes) {
                    Ok(claim) if self.invitation.is_vouched_on_disk(&claim) => {
                        granted.push((peer, claim));
                    }
                    Ok(claim) if self.claims.insert(peer, claim).is_none() => {
                        self.oob.send(peer, to_bytes(&Answer::Vouch));
                    }
                    _ => self.oob.close(peer),
                },
                oob::Event::Closed { peer } | oob::Event::Lost { peer, .. } => {
                    self.claims.remove(&peer);
                }
            }
        }
        let is_vouched = |claim: &Claim| has_said(claim.daemon, &self.invitation.voucher(claim));
        granted.extend(self.claims.extract_if(.., |_, claim| is_vouched(claim)));
        for (peer, claim) in granted {
            match self.keys.seal(&claim.key, &to_bytes(ticket)) {
                Ok(sealed) => self.oob.send(peer, to_bytes(&Answer::Ticket(sealed))),
                Err(_) => self.oob.close(peer),
            }
        }
    }
}

/// Fetches the ticket of daemon `number`, whose invitation is `word`.
pub fn accept(number: u32, word: &str) -> Result<Ticket> {
    let invitation: Invitation = from_word(word, "the daemon's command line")?;
    let keys = KeyPair::generate();
    let claim = Claim { daemon: number, key: keys.public() };
    let line = invitation.voucher(&claim);
    let files = Vec::from_iter(invitation.files(&claim).filter(|path| {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        file.map(|mut file| file.write_all(line.as_bytes())).is_ok()
    }));
    let sealed = call(&invitation, &claim, &line);
    files.iter().for_each(|path| _ = std::fs::remove_file(path));
    let bytes = keys.unseal(&invitation.head, &sealed?).ok();
    bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).ok_or_else(|| {
        error!("the answer from mpirun's address is not mpirun's; check the network")
    })
}

fn call(invitation: &Invitation, claim: &Claim, voucher: &str) -> Result<Vec<u8>> {
    let Invitation { job, contact, channel, parameters, .. } = invitation;
    // The number is random, so that an attacker cannot connect under it first.
    let me = u32::from_le_bytes(sys::random()?).max(1);
    let system = |error| error!("the daemon cannot go on: {error}");
    let reactor = Reactor::new().map_err(system)?;
    let mut oob =
        Oob::open(&reactor, &Settings::load_with(parameters)?, *job, *channel, me, Some(contact))?;
    oob.connect(TICKET_SERVER, contact)?;
    oob.send(TICKET_SERVER, to_bytes(claim));
    let until = Instant::now() + FETCH_TIMEOUT;
    while let Some(left) = until.checked_duration_since(Instant::now()) {
        reactor.wait(Some(oob.timeout().map_or(left, |it| it.min(left)))).map_err(system)?;
        for event in oob.poll() {
            match event {
                oob::Event::Message { bytes, .. } => match postcard::from_bytes(&bytes) {
                    Ok(Answer::Ticket(sealed)) => return Ok(sealed),
                    Ok(Answer::Vouch) => _ = io::stderr().write_all(voucher.as_bytes()),
                    Err(_) => return Err(error!("mpirun sent a damaged message")),
                },
                oob::Event::Closed { .. } => return Err(error!("mpirun has left")),
                oob::Event::Lost { why, .. } => {
                    return Err(error!("mpirun cannot be reached from there: {why}"));
                }
            }
        }
    }
    Err(error!(
        "the launch agent passes neither input nor errors, and the hosts share neither the home \
         nor the working directory; run from a directory that they share and you can write to"
    ))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_claim_gets_a_ticket_only_once_it_is_vouched_for() {
        let parameters = vec![("btl_tcp_if_include".to_owned(), "lo".to_owned())];
        let settings = Settings::load_with(&parameters).unwrap();
        let (job, key, head, silence) = (JobId(1), [9; 16], String::new(), FETCH_TIMEOUT);
        let (orted, signals) = Default::default();
        let ticket =
            Ticket { job, key, head, silence, parameters, orted, signals, is_scheduled: false };
        let reactor = Reactor::new().unwrap();
        let (mut ticket_server, home) = (
            TicketServer::open(&reactor, &settings, &ticket).unwrap(),
            tempfile::tempdir().unwrap(),
        );
        ticket_server.invitation.places = vec![home.path().into()];
        let invitation = ticket_server.invitation.clone();
        let claim = Claim { daemon: 1, key: KeyPair::generate().public() };

        let path = invitation.files(&claim).next().unwrap();
        let is_vouched = |text: String, mode| {
            std::fs::write(&path, text).unwrap();
            std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
            invitation.is_vouched_on_disk(&claim)
        };
        assert!(is_vouched(invitation.voucher(&claim), 0o600));
        assert!(!is_vouched(invitation.voucher(&claim), 0o666));
        assert!(!is_vouched(invitation.voucher(&Claim { daemon: 2, ..claim }), 0o600));

        let caller = std::thread::spawn(move || call(&invitation, &claim, ""));
        let mut serve = |is_vouched: bool| {
            reactor.wait(Some(FETCH_TIMEOUT / 3000)).unwrap();
            ticket_server.poll(&ticket, |_, _| is_vouched);
            ticket_server.claims.len()
        };
        while serve(false) == 0 {
            assert!(!caller.is_finished());
        }
        assert!((0..5).all(|_| serve(false) == 1) && !caller.is_finished());
        while !caller.is_finished() {
            serve(true);
        }
        assert!(caller.join().unwrap().is_ok());
    }
}
