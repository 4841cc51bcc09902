//! Making communicators from groups alone, with no parent.
//!
//! Those who make the same call hash its arguments, and count how often they have made it. That
//! gives them the same context without a message.

use orte::proto::name::Name;

use super::create::salted;
use super::inter::{Bridge, decode, encode};
use crate::engine::{CommId, Context, Inside, State};
use crate::group::Group;
use crate::{Error, ErrorClass, Result};

/// What a context is for.
#[derive(Clone, Copy)]
enum Purpose {
    Intra,
    Inter,
    /// Carries a leader's news to its group.
    Briefing,
}

/// One side of an intercommunicator, as a leader knows it.
pub struct Side {
    group: Group,
    leader: Name,
}

impl Side {
    /// `which` is "local" or "remote".
    pub fn new(group: Group, leader: i32, which: &str) -> Result<Self> {
        let size = group.size();
        let rank = u32::try_from(leader).ok().filter(|&rank| rank < size).ok_or_else(|| {
            let text = format_args!("{which}_leader is {leader}, outside a group of {size}");
            Error::new(ErrorClass::Rank, text)
        })?;
        Ok(Self { leader: group.name(rank), group })
    }
}

fn hash(purpose: Purpose, tag: &[u8], names: impl Iterator<Item = Name>) -> Context {
    let start = Context::from_bits(u64::MAX).derive(purpose as u64).derive(tag.len() as u64);
    names.fold(tag.iter().fold(start, |context, &byte| context.derive(byte.into())), salted)
}

impl State {
    fn next_context_of(&mut self, call: Context) -> Context {
        let made = self.made_from_groups.entry(call).or_default();
        *made += 1;
        call.derive(*made)
    }

    fn comm_of(&mut self, purpose: Purpose, group: &Group, tag: &[u8]) -> Result<CommId> {
        let context = self.next_context_of(hash(purpose, tag, group.names()));
        self.add_comm(context, group.clone(), None)
    }

    /// A communicator of the two leaders of the intercommunicator with this `context`.
    fn bridge_to(&mut self, other: Name, context: Context) -> Result<Bridge> {
        let me = self.job().name();
        let leaders = Group::new(vec![me.min(other), me.max(other)]);
        let comm = self.add_comm(salted(context, me.min(other)), leaders, None)?;
        Ok(Bridge { comm, leader: (me < other).into(), tag: 0 })
    }

    /// What a leader tells its group: the context, then the remote members.
    fn news_of(&mut self, local: &Side, remote: &Side, tag: &[u8]) -> Result<Vec<u64>> {
        if local.group.intersection(&remote.group).size() > 0 {
            return Err(Error::new(ErrorClass::Group, "the two groups must not overlap"));
        }
        let sides = if local.leader < remote.leader { [local, remote] } else { [remote, local] };
        let names = sides.iter().flat_map(|side| side.group.names().chain([side.leader]));
        let context = self.next_context_of(hash(Purpose::Inter, tag, names));
        Ok([vec![context.to_bits()], encode(&remote.group)].concat())
    }
}

impl Inside<'_> {
    /// A communicator of `group`, called by its members with the same `tag`.
    pub fn create_comm_from_group(&mut self, group: &Group, tag: &[u8]) -> Result<CommId> {
        let comm = self.comm_of(Purpose::Intra, group, tag)?;
        let comm = self.reunite(comm)?;
        self.barrier(comm).map(|()| comm)
    }

    /// An intercommunicator, called by the members of both sides with the same `tag`. Only the
    /// leaders look at `remote`, and they tell their groups if it is an error.
    pub fn create_intercomm_from_groups(
        &mut self,
        local: Side,
        remote: Result<Side>,
        tag: &[u8],
    ) -> Result<CommId> {
        let near = self.comm_of(Purpose::Briefing, &local.group, tag)?;
        let is_leader = local.leader == self.job().name();
        let other = remote.as_ref().ok().filter(|_| is_leader).map(|remote| remote.leader);
        let news = match is_leader {
            true => remote.and_then(|remote| self.news_of(&local, &remote, tag)),
            false => Ok(Vec::new()),
        };
        let leader = local.group.rank_of(local.leader).expect("a side holds its leader");
        let inter = self.brief(near, leader, news).and_then(|words| {
            let context = Context::from_bits(words[0]);
            let bridge = other.map(|other| self.bridge_to(other, context)).transpose()?;
            let inter = self.introduce_over(context, (near, leader), decode(&words[1..]), bridge);
            bridge.map_or(Ok(()), |bridge| self.free_comm(bridge.comm)).and(inter)
        });
        let inter = self.free_comm(near).and(inter)?;
        self.barrier(inter).map(|()| inter)
    }
}
