//! Finds the blocked ranks that only each other could release. It trusts the states that the ranks
//! report; `survey` shows that all those states held at one moment.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::proto::name::Name;
use crate::proto::note::{Blocked, Ranks};

/// Blocked ranks, by their numbers in the job.
pub type Suspects = BTreeMap<u32, Blocked>;

/// Drops every suspect that a rank outside the suspects could release, directly or through others.
pub fn drop_releasable(suspects: &mut Suspects) {
    let mut stuck: BTreeSet<_> = suspects.values().map(|it| it.name).collect();
    // A rank that waits for one rank is freed with it. Those that wait for the same set form a group.
    let mut waiting_for = HashMap::<Name, Vec<Name>>::new();
    let mut groups = HashMap::<&[Ranks], Vec<Name>>::new();
    let mut freed = Vec::new();
    for suspect in suspects.values() {
        match suspect.awaited_ranks.as_deref() {
            None => freed.push(suspect.name),
            Some([(job, ranks)]) if ranks.len() == 1 => {
                let helper = Name { job: *job, rank: ranks.start };
                match stuck.contains(&helper) {
                    true => waiting_for.entry(helper).or_default().push(suspect.name),
                    false => freed.push(suspect.name),
                }
            }
            Some(awaited_ranks) => groups.entry(awaited_ranks).or_default().push(suspect.name),
        }
    }
    loop {
        while let Some(name) = freed.pop() {
            stuck.remove(&name);
            freed.extend(waiting_for.remove(&name).unwrap_or_default());
        }
        let is_free = |name| !stuck.contains(&name);
        freed.extend(groups.extract_if(|it, _| names(it).any(is_free)).flat_map(|group| group.1));
        if freed.is_empty() {
            break;
        }
    }
    suspects.retain(|_, suspect| stuck.contains(&suspect.name));
}

fn names(ranks: &[Ranks]) -> impl Iterator<Item = Name> {
    ranks.iter().flat_map(|(job, ranks)| ranks.clone().map(|rank| Name { job: *job, rank }))
}

/// Drops both ends of every link between suspects on which data is in flight.
pub fn drop_those_with_traffic(suspects: &mut Suspects) {
    let names: BTreeSet<_> = suspects.values().map(|it| it.name).collect();
    let mut on_the_way = HashMap::<_, u64>::new();
    for suspect in suspects.values() {
        for tally in suspect.tallies.iter().filter(|tally| names.contains(&tally.peer)) {
            let out = on_the_way.entry((suspect.name, tally.peer)).or_default();
            *out = out.wrapping_add(tally.sent);
            let back = on_the_way.entry((tally.peer, suspect.name)).or_default();
            *back = back.wrapping_sub(tally.received);
        }
    }
    let busy = on_the_way.into_iter().filter(|&(_, amount)| amount != 0);
    let busy: BTreeSet<_> = busy.flat_map(|((from, to), _)| [from, to]).collect();
    suspects.retain(|_, suspect| !busy.contains(&suspect.name));
}

/// A cycle among deadlocked ranks, in which each waits for the next, and the last for the first.
pub fn cycle(deadlocked: &Suspects) -> Vec<u32> {
    let numbers: HashMap<_, _> = deadlocked.iter().map(|(&number, it)| (it.name, number)).collect();
    let next = |number: u32| {
        let own = &deadlocked[&number];
        let awaited_ranks = || {
            let all = names(own.awaited_ranks.as_deref().unwrap_or_default());
            all.filter_map(|name| numbers.get(&name).copied()).filter(|&other| other != number)
        };
        // Ranks in the same collective do not wait for each other, but for one that is elsewhere.
        awaited_ranks()
            .find(|other| deadlocked[other].waits != own.waits)
            .or(awaited_ranks().next())
    };
    let (mut path, mut places) = (Vec::new(), HashMap::new());
    let mut at = deadlocked.keys().next().copied();
    while let Some(number) = at {
        if let Some(place) = places.insert(number, path.len()) {
            return path.split_off(place);
        }
        path.push(number);
        at = next(number).or(Some(number));
    }
    path
}
