//! The ports on which we may listen, and the search for a free one.

use std::fmt::{self, Display};
use std::io;
use std::ops::RangeInclusive;

use crate::help::{Error, Result};

/// Ranges of ports. With none, the kernel chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ports(Vec<RangeInclusive<u16>>);

impl Ports {
    /// Reads a list of `PORT`, `FIRST-LAST` and `FIRST:LAST`. The error says what to write instead.
    pub fn parse(list: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once(['-', ':']).unwrap_or((item, item));
            let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(first.max(1)..=last)
        };
        let items = list.split(',').filter(|item| !item.trim().is_empty());
        let mut ranges: Vec<_> = items
            .map(range)
            .collect::<Option<_>>()
            .ok_or("write ports up to 65535 and rising ranges, such as 50000-50999,52000")?;
        // `0:0` is how MPICH says "any".
        ranges.retain(|range| !range.is_empty());
        Ok(Self(ranges))
    }

    /// `count` ports from `first`, as far as there are any.
    pub fn counted(first: u16, count: u32) -> Self {
        let last = u32::from(first).saturating_add(count.saturating_sub(1));
        Self(vec![first.max(1)..=last.try_into().unwrap_or(u16::MAX).max(1)])
    }

    /// The socket that `bind` makes on the first free port.
    pub fn bind<S>(&self, protocol: &str, bind: impl Fn(u16) -> io::Result<S>) -> Result<S> {
        let mut refusal = io::ErrorKind::AddrInUse;
        for port in self.0.iter().cloned().flatten().chain(self.0.is_empty().then_some(0)) {
            match bind(port) {
                Ok(socket) => return Ok(socket),
                Err(error) => match error.kind() {
                    io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied if port != 0 => {
                        refusal = error.kind();
                    }
                    _ => return Err(cannot_open(&format!("a {protocol} port"), &error)),
                },
            }
        }
        Err(Error::new(format_args!(
            "no {protocol} port in {self} is free ({refusal}); widen btl_tcp_ports: \
             each rank and daemon of a host needs a port of its own"
        )))
    }
}

/// Whether the process or the system has run out of descriptors.
pub(super) fn out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// What went wrong, and the remedy if there is one.
pub(super) fn explain(error: &io::Error) -> String {
    match error.raw_os_error().map(nix::errno::Errno::from_raw) {
        _ if out_of_descriptors(error) => "too many open files; raise `ulimit -n`".into(),
        Some(errno) => errno.desc().to_lowercase(),
        None => error.to_string(),
    }
}

pub(super) fn cannot_open(what: &str, error: &io::Error) -> Error {
    Error::new(format_args!("cannot open {what}: {}", explain(error)))
}

impl Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.0.iter().map(|range| format!("{}-{}", range.start(), range.end()));
        f.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}
