//! Jobs whose adapters cannot reach every peer.

use libtest_mimic::Trial;

pub fn trials() -> Vec<Trial> {
    Vec::new()
}
