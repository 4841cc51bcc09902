//! Verbose output. Owns the `tracing` subscriber; knows nothing of what is traced.

use tracing::Level;

use crate::mca::Settings;

/// Sends `tracing` events to standard error if a `*_verbose` parameter is above 0: informational
/// ones from 1, debugging ones from 10 and all from 100. A subscriber that the program has
/// installed stays in place.
///
/// ```
/// opal::trace::init(&opal::mca::Settings::default());
/// ```
pub fn init(settings: &Settings) {
    let level = match settings.verbosity() {
        0 => return,
        1..10 => Level::INFO,
        10..100 => Level::DEBUG,
        100.. => Level::TRACE,
    };
    // This fails only when there is a subscriber already.
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .without_time()
        .try_init();
}
