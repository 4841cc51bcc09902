//! Which ranks are paired in which round. A host has one pair on the network at a time, so that
//! pairs do not share an adapter. Does no I/O.

use std::collections::BTreeMap;

/// Two rounds give each of a host's ranks a partner there, however many they are.
const LOCAL_ROUNDS: usize = 2;

pub struct Schedule {
    /// The ranks of each host.
    hosts: Vec<Vec<u32>>,
    remote_rounds: usize,
}

/// How many rounds it takes for each of `count` players to meet all others.
fn all_rounds(count: usize) -> usize {
    if count < 2 { 0 } else { (count - 1) | 1 }
}

/// Whom `player` meets in a round of a round-robin tournament. Two players meet in the round that
/// their numbers add up to. The one that would meet itself sits out, or meets the last player if
/// the count is even.
fn opponent(player: usize, count: usize, round: usize) -> Option<usize> {
    let circle = all_rounds(count);
    if round >= circle {
        return None;
    }
    if player == circle {
        return Some(round * circle.div_ceil(2) % circle);
    }
    let other = (round + circle - player) % circle;
    if other == player { (circle < count).then_some(circle) } else { Some(other) }
}

impl Schedule {
    /// Takes each rank's node, and the most rounds between hosts.
    pub fn new(nodes: impl Iterator<Item = u32>, most_rounds: u32) -> Self {
        let mut hosts = BTreeMap::<u32, Vec<u32>>::new();
        nodes.zip(0..).for_each(|(node, rank)| hosts.entry(node).or_default().push(rank));
        let remote_rounds = all_rounds(hosts.len()).min(most_rounds as usize);
        Self { hosts: hosts.into_values().collect(), remote_rounds }
    }

    /// The partner of `rank` in each round: first within its host, and then on the others.
    pub fn partners(&self, rank: u32) -> Vec<Option<u32>> {
        let place =
            |(host, ranks): (usize, &Vec<u32>)| Some((host, ranks.binary_search(&rank).ok()?));
        let (host, index) =
            self.hosts.iter().enumerate().find_map(place).expect("it is in the job");
        let (count, neighbours) = (self.hosts.len(), &self.hosts[host]);
        let longest = self.hosts.iter().map(|ranks| all_rounds(ranks.len())).max().unwrap_or(0);
        let local = (0..longest.min(LOCAL_ROUNDS))
            .map(|round| Some(neighbours[opponent(index, neighbours.len(), round)?]));
        // If only some rounds are run, they are spread over all, and so over near and far hosts.
        let remote = (0..self.remote_rounds).map(|turn| {
            let round = turn * all_rounds(count) / self.remote_rounds;
            let theirs = &self.hosts[opponent(host, count, round)?];
            (turn % neighbours.len() == index).then(|| theirs[turn % theirs.len()])
        });
        local.chain(remote).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The pairs of hosts, and the number of rounds, after checking what every schedule must keep.
    fn pairs_of_hosts(nodes: &[u32], most_rounds: u32) -> (BTreeSet<(u32, u32)>, usize) {
        let schedule = Schedule::new(nodes.iter().copied(), most_rounds);
        let all = Vec::from_iter((0..nodes.len() as u32).map(|rank| schedule.partners(rank)));
        let (mut pairs, mut hosts, mut busy) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (rank, partners) in (0..).zip(&all) {
            assert_eq!(partners.len(), all[0].len());
            assert!(partners.iter().any(Option::is_some), "rank {rank} of {nodes:?} is idle");
            for (round, &partner) in partners.iter().enumerate() {
                let Some(partner) = partner else { continue };
                assert_eq!(all[partner as usize][round], Some(rank));
                assert!(partner != rank && pairs.insert((rank, partner)));
                let (here, there) = (nodes[rank as usize], nodes[partner as usize]);
                assert!(here == there || hosts.insert((here, there)) && busy.insert((here, round)));
            }
        }
        (hosts, all[0].len())
    }

    #[test]
    fn each_host_of_a_small_cluster_meets_all_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for hosts in 1..=32 {
            let mut nodes = Vec::from_iter((0..hosts).chain([0]));
            nodes.extend((0..random.u32(..2 * hosts)).map(|_| random.u32(..hosts)));
            random.shuffle(&mut nodes);
            assert_eq!(pairs_of_hosts(&nodes, 31).0.len() as u32, hosts * (hosts - 1));
        }
    }

    #[test]
    fn a_thousand_hosts_take_no_more_rounds() {
        let (pairs, rounds) = pairs_of_hosts(&Vec::from_iter((0..2000).map(|rank| rank / 2)), 31);
        assert_eq!((pairs.len(), rounds), (31 * 1000, 32));
    }
}
