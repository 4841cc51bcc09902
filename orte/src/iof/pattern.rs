//! The patterns of tags and file names, and time stamps.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::proto::host::Stream;

/// What a pattern may say of the process that wrote a line.
pub struct Writer<'a> {
    pub rank: u32,
    /// How many digits the job's size has.
    pub digits: usize,
    pub node: u32,
    pub host: &'a str,
    pub pid: u32,
    /// The time since the job began.
    pub seconds: f64,
}

/// Fills in `%r` (rank), `%R` (the same with leading zeros), `%h` (host), `%s` (stream), `%P`
/// (process id), `%J` (the job's name), and Hydra's `%p` (number of the host), `%t` (time) and `%g`.
pub fn expand(pattern: &str, writer: &Writer, stream: Stream) -> String {
    let Writer { rank, digits, node, host, pid, seconds } = writer;
    let mut text = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        match characters.next() {
            Some('r') => text += &rank.to_string(),
            Some('h') => text += host,
            Some('s') => text += ["stdout", "stderr"][stream as usize],
            Some('R') => text += &format!("{rank:0digits$}"),
            Some('P') => text += &pid.to_string(),
            Some('J') => text += &format!("mpirun-{}@1", std::process::id()),
            Some('p') => text += &node.to_string(),
            Some('t') => text += &format!("{seconds:.6}"),
            Some('g') => text.push('0'),
            Some('%') | None => text.push('%'),
            Some(other) => text.extend(['%', other]),
        }
    }
    text
}

/// The local time, as in `[2030-01-31 23:59:59.999]`.
pub fn timestamp() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut time = std::mem::MaybeUninit::<libc::tm>::zeroed();
    // SAFETY: both pointers are valid for the call, and zeroes are a valid `tm` should it fail.
    let time = unsafe {
        libc::localtime_r(&(now.as_secs() as libc::time_t), time.as_mut_ptr());
        time.assume_init()
    };
    let date = format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    let (hour, minute, second) = (time.tm_hour, time.tm_min, time.tm_sec);
    format!("[{date} {hour:02}:{minute:02}:{second:02}.{:03}]", now.subsec_millis())
}
