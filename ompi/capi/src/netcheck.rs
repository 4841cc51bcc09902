//! The entry through which the `skein-check` program becomes a rank. No shim leads to it.

use ompi::netcheck::{self, Limits};

/// Gives the rank's exit status.
#[unsafe(no_mangle)]
extern "C" fn skein_check_rank(limits: &Limits) -> u8 {
    std::panic::catch_unwind(|| netcheck::run(limits)).unwrap_or(1)
}
