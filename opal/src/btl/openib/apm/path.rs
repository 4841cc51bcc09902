//! The choice of a queue pair's next alternate path. It knows no device.

/// The part of a path that migration changes. The rest is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hop {
    pub port: u8,
    pub path_bits: u8,
    pub destination: u16,
}

/// What a port of the peer has published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerPort {
    /// The LID that connections to it start with.
    pub lid: u16,
    /// The LID of its alternate port, or zero.
    pub alternate_lid: u16,
}

/// The paths that a queue pair may migrate through. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// How many more LIDs of a port to use after the first.
    pub lmc_paths: u8,
    /// The source path bits of the first path.
    pub base_path_bits: u8,
    /// The local port to go to when the LIDs are used up, if port migration is enabled.
    pub alternate_port: Option<u8>,
    /// The peer's ports.
    pub peer_ports: Vec<PeerPort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exhausted {
    Lids,
    Ports,
    PeerHasNoAlternate,
}

impl Exhausted {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Lids => "every LID is used, and there is no alternate port",
            Self::Ports => "it is on the alternate port already",
            Self::PeerHasNoAlternate => "the peer has no alternate port",
        }
    }
}

impl Plan {
    /// Whether migration is wanted at all.
    pub fn is_enabled(&self) -> bool {
        self.lmc_paths > 0 || self.alternate_port.is_some()
    }

    /// The path to load when `current` is in use.
    pub(super) fn after(&self, current: Hop) -> Result<Hop, Exhausted> {
        let used = current.path_bits.wrapping_sub(self.base_path_bits);
        if used < self.lmc_paths
            && let Some(destination) = current.destination.checked_add(1)
            && let Some(path_bits) = current.path_bits.checked_add(1)
        {
            return Ok(Hop { port: current.port, path_bits, destination });
        }
        let port = self.alternate_port.ok_or(Exhausted::Lids)?;
        if port == current.port {
            return Err(Exhausted::Ports);
        }
        let first = current.destination.checked_sub(self.lmc_paths.into());
        match self.peer_ports.iter().find(|peer| Some(peer.lid) == first) {
            Some(peer) if peer.alternate_lid != 0 => {
                Ok(Hop { port, path_bits: self.base_path_bits, destination: peer.alternate_lid })
            }
            _ => Err(Exhausted::PeerHasNoAlternate),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every path from port 1 to LID 40, as (port, path bits, destination), and why they end.
    fn walk(
        lmc_paths: u8,
        alternate_port: Option<u8>,
        lid: u16,
    ) -> (Vec<(u8, u8, u16)>, Exhausted) {
        let peer_ports =
            vec![PeerPort { lid: 42, alternate_lid: 7 }, PeerPort { lid: 40, alternate_lid: lid }];
        let plan = Plan { lmc_paths, base_path_bits: 4, alternate_port, peer_ports };
        let (mut hop, mut hops) = (Hop { port: 1, path_bits: 4, destination: 40 }, Vec::new());
        loop {
            match plan.after(hop) {
                Ok(next) => hop = next,
                Err(why) => return (hops, why),
            }
            hops.push((hop.port, hop.path_bits, hop.destination));
        }
    }

    #[test]
    fn lids_come_first_and_then_the_other_port() {
        let hops = vec![(1, 5, 41), (1, 6, 42), (2, 4, 80), (2, 5, 81), (2, 6, 82)];
        assert_eq!(walk(2, Some(2), 80), (hops, Exhausted::Ports));
    }

    #[test]
    fn each_kind_of_migration_works_alone() {
        assert_eq!(walk(1, None, 80), (vec![(1, 5, 41)], Exhausted::Lids));
        assert_eq!(walk(0, Some(2), 80), (vec![(2, 4, 80)], Exhausted::Ports));
        assert_eq!(walk(0, None, 80), (vec![], Exhausted::Lids));
    }

    #[test]
    fn a_peer_without_an_alternate_lid_ends_the_walk() {
        assert_eq!(walk(1, Some(2), 0), (vec![(1, 5, 41)], Exhausted::PeerHasNoAlternate));
    }

    #[test]
    fn lids_do_not_wrap() {
        let plan = Plan { lmc_paths: 3, alternate_port: Some(2), ..Plan::default() };
        for (path_bits, destination) in [(0, u16::MAX), (3, 1)] {
            let next = plan.after(Hop { port: 1, path_bits, destination });
            assert_eq!(next, Err(Exhausted::PeerHasNoAlternate));
        }
    }
}
