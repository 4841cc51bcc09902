//! The state of a job at one moment, and the reports on it for `ompi-ps`, a time limit and a
//! deadlock. Ranks in the same state share a line.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::deadlock::{self, Suspects};
use super::text::{self, plain};
use crate::proto::note::{Activity, Wait};

/// A report's limits on the lines of states, the lines of hints and the ranks of a cycle.
const MOST_STATES: usize = 40;
const MOST_HINTS: usize = 8;
const MOST_IN_CYCLE: usize = 10;

/// Ranks whose peers are at the same offset from them share a line, if there are at least so many.
const FEWEST_SHIFTED: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub command: String,
    pub elapsed: Duration,
    /// The job's processes, in the order of their numbers.
    pub processes: Vec<Process>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// 0 for the ranks of the command line, and then one more for each spawn.
    pub world: u32,
    pub rank: u32,
    pub host: String,
    pub pid: Option<u32>,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum State {
    Unjoined,
    /// The process has joined, and does not answer.
    Silent,
    Joined(Activity),
    Finalized,
    Exited,
    /// The process has joined through PMI, and reports nothing about itself.
    OtherLibrary,
}

impl Process {
    pub fn waits(&self) -> &[Wait] {
        match &self.state {
            State::Joined(Activity::Blocked(blocked)) => &blocked.waits,
            _ => &[],
        }
    }

    /// What the process is doing, in words.
    pub fn doing(&self) -> String {
        self.doing_with(&|peer| peer.to_string())
    }

    fn doing_with(&self, name_peer: &dyn Fn(u32) -> String) -> String {
        let wait = |Wait { call, before, peer, after }: &Wait| {
            let peer = peer.map_or(String::new(), |peer| format!(" rank {}", name_peer(peer)));
            format!("{call}{before}{peer}{after}")
        };
        plain(&match &self.state {
            State::Unjoined => "running, before MPI_Init or without MPI".into(),
            State::Silent => "not answering: stopped, or still in MPI_Init".into(),
            State::Joined(Activity::Computing) => "computing, outside MPI".into(),
            State::Joined(Activity::Communicating) => "communicating".into(),
            State::Joined(Activity::Polling(call)) => format!("polling with {call}"),
            State::Joined(Activity::Blocked(blocked)) => {
                format!("in {}", Vec::from_iter(blocked.waits.iter().map(wait)).join(", and in "))
            }
            State::Finalized => "running, after MPI_Finalize".into(),
            State::OtherLibrary => "running on its own MPI library".into(),
            State::Exited => "exited".into(),
        })
    }

    /// What the process is doing, with each peer written as its offset in a ring of `size` ranks.
    fn doing_as_any_rank(&self, size: u32) -> String {
        self.doing_with(&|peer| match (peer + size - self.rank) % size {
            0 => "r".into(),
            ahead if ahead <= size / 2 => format!("r+{ahead}"),
            ahead => format!("r-{}", size - ahead),
        })
    }
}

/// Some ranks of one world, in words.
pub fn named(world: u32, ranks: &[u32]) -> String {
    match world {
        0 => text::ranks(ranks),
        _ => format!("{} of spawn {world}", text::ranks(ranks)),
    }
}

fn named_group(group: &[&Process]) -> String {
    named(group[0].world, &Vec::from_iter(group.iter().map(|it| it.rank)))
}

/// Groups processes by their world and a text, in the order of each group's first.
fn grouped<'a>(
    processes: impl IntoIterator<Item = &'a Process>,
    text: impl Fn(&Process) -> String,
) -> Vec<(String, Vec<&'a Process>)> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for process in processes {
        groups.entry((process.world, text(process))).or_default().push(process);
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|((_, text), group)| (text, group)));
    groups.sort_by_key(|(_, group)| (group[0].world, group[0].rank));
    groups
}

/// Indented lines, of which there are at most `most` and one that counts the rest.
pub fn listed(lines: Vec<String>, most: usize) -> String {
    let more = (lines.len() > most).then(|| format!("and {} more lines", lines.len() - most));
    lines.into_iter().take(most).chain(more).map(|line| format!("\n  {line}")).collect()
}

impl JobStatus {
    /// A line for each state, each after a line break.
    pub fn states(&self) -> String {
        let mut sizes = BTreeMap::<_, u32>::new();
        self.processes.iter().for_each(|process| *sizes.entry(process.world).or_default() += 1);
        let groups = grouped(&self.processes, Process::doing);
        let (single, mut groups): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|it| it.1.len() == 1);
        let single = single.into_iter().flat_map(|(_, group)| group);
        for (text, group) in grouped(single, |it| it.doing_as_any_rank(sizes[&it.world])) {
            match group.len() >= FEWEST_SHIFTED {
                true => groups.push((format!("each rank r {text}"), group)),
                false => groups.extend(group.into_iter().map(|it| (it.doing(), vec![it]))),
            }
        }
        groups.sort_by_key(|(_, group)| (group[0].world, group[0].rank));

        let has_hosts = self.processes.iter().any(|it| it.host != self.processes[0].host);
        let line = |(text, group): (String, Vec<&Process>)| {
            let mut line = named_group(&group);
            if has_hosts && group.iter().all(|it| it.host == group[0].host) {
                let _ = write!(line, " on {}", group[0].host);
            }
            format!("{line}: {text}")
        };
        listed(groups.into_iter().map(line).collect(), MOST_STATES)
    }

    /// A line for each hint that may explain the waits, each after a line break.
    pub fn hints(&self) -> String {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for process in &self.processes {
            if let State::Joined(Activity::Blocked(blocked)) = &process.state {
                for (place, hint) in blocked.hints.iter().enumerate() {
                    ranks.entry((place, process.world, hint)).or_default().push(process.rank);
                }
            }
        }
        let mut hints = Vec::from_iter(ranks);
        hints.sort_by_key(|((place, world, _), ranks)| (*place, *world, ranks[0]));
        let line = |((_, world, hint), ranks): ((usize, u32, &String), Vec<u32>)| {
            format!("{}: {}", named(world, &ranks), plain(hint))
        };
        listed(hints.into_iter().map(line).collect(), MOST_HINTS)
    }

    /// The report of a deadlock among the ranks of `deadlocked`.
    pub fn deadlock(&self, deadlocked: &Suspects) -> String {
        let process = |number: &u32| &self.processes[*number as usize];
        let worlds = grouped(deadlocked.keys().map(process), |_| String::new());
        let stuck = Vec::from_iter(worlds.iter().map(|it| named_group(&it.1))).join(" and ");

        let cycle = deadlock::cycle(deadlocked);
        let member = |number| named(process(number).world, &[process(number).rank]);
        let mut steps = Vec::from_iter(cycle.iter().take(MOST_IN_CYCLE).map(member));
        let more = cycle.len() - steps.len();
        steps.extend((more != 0).then(|| format!("{more} more")));
        steps.extend(cycle.first().map(member));

        let mut report = format!("deadlock: {stuck} can never go on{}", self.states());
        report += "\nthe cycle, in which each waits for the next:\n  ";
        report += &steps.join(" -> ");
        let hints = self.hints();
        if !hints.is_empty() {
            let _ = write!(report, "\nwhat may explain it:{hints}");
        }
        report + "\n--no-deadlock-detection leaves such a job running, for a debugger"
    }
}
