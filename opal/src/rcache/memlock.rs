//! The limit on locked memory, which every registration counts against, and what to say about it.

use std::fs;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::help::{Error, Result};

const CAP_IPC_LOCK: u32 = 14;

/// Checks that this process may register `need` bytes more than it has.
pub fn check_memlock(need: usize, host: &str) -> Result<()> {
    let (limit, hard) = match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, hard)) if limit != RLIM_INFINITY => (limit, hard),
        _ => return Ok(()),
    };
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|l| l.strip_prefix(name)?.split_whitespace().next());
    let capabilities = field("CapEff:").and_then(|bits| u64::from_str_radix(bits, 16).ok());
    let pinned = field("VmPin:").and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0);
    let (limit, need) = (limit / 1024, pinned + (need as u64).div_ceil(1024));
    if need <= limit || capabilities.unwrap_or(0) >> CAP_IPC_LOCK & 1 == 1 && in_first_namespace() {
        return Ok(());
    }
    let remedy = match hard {
        RLIM_INFINITY => "Run `ulimit -l unlimited` where the ranks are started".into(),
        _ if hard / 1024 >= need => {
            format!("Run `ulimit -l {}` where the ranks are started", hard / 1024)
        }
        _ => {
            "Set `memlock` to `unlimited` in /etc/security/limits.conf, or `LimitMEMLOCK=infinity` \
              for the service that starts the ranks"
                .into()
        }
    };
    Err(Error::new(format!(
        "on host {host}, locked memory is limited to {limit} KiB (`ulimit -l`), and verbs needs \
         {need} KiB. {remedy}, or use TCP with `--mca btl ^openib`"
    )))
}

/// A capability that is held only inside a user namespace does not lift the limit.
fn in_first_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}
