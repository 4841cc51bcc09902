//! The syntax of hostfiles in Open MPI's dialect (`host slots=4`) and Hydra's (`host:4`), and of
//! `--host` lists. Knows nothing of which hosts exist, or are the same.

use std::net::Ipv6Addr;

use opal::help::{Result, nearest};
use opal::mca::strip_comments;

use super::names::Target;
use crate::error;
use crate::util::count;

/// One line of a file, or one item of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostEntry {
    pub target: Target,
    /// The file and line, or the flag.
    pub place: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub slots: Option<u32>,
    /// Whether the count is `*` or `auto`, which gives a slot for each core.
    pub all_cores: bool,
    pub binding: Option<String>,
    /// Whether `slots=` gave the count.
    pub fixed: bool,
    /// The most ranks, even when oversubscribed.
    pub max_slots: Option<u32>,
    /// Whether the host is written `^host`, or has `slots=0`.
    pub excluded: bool,
}

pub fn parse(text: &str, file: &str) -> Result<Vec<HostEntry>> {
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(strip_comments(text, file, true)?.lines()) {
        let place = format!("{file}:{number}");
        let entry = parse_line(line).map_err(|error| error.at(&place))?;
        entries.extend(entry.map(|entry| HostEntry { place, ..entry }));
    }
    Ok(entries)
}

/// Reads a list such as `a,b:4`. A `^` before the first host excludes them all.
pub fn parse_list(list: &str, flag: &str) -> Result<Vec<HostEntry>> {
    let list = list.trim().trim_start_matches('!');
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let read = |item| {
        let entry = parse_host(item).map_err(|error| error.at(flag))?;
        let excluded = entry.excluded || list.starts_with('^');
        Ok(HostEntry { place: flag.into(), excluded, ..entry })
    };
    items.map(read).collect()
}

fn parse_line(line: &str) -> Result<Option<HostEntry>> {
    // Set Intel's `binding=` words aside, since their values contain `=` too.
    let is_binding =
        |word: &&str| word.len() > 8 && word.to_ascii_lowercase().starts_with("binding=");
    let (bindings, others): (Vec<_>, Vec<_>) = line.split_whitespace().partition(is_binding);
    let spaced = others.join(" ").replace('=', " = ");
    let mut words: Vec<_> = spaced.split_whitespace().collect();
    words.extend(bindings.iter().flat_map(|word| ["binding", "=", &word[8..]]));
    let (mut entry, mut rest) = match words[..] {
        [] => return Ok(None),
        // A rankfile's line counts as one slot.
        [rank, number, "=", host, ..]
            if rank.eq_ignore_ascii_case("rank") && number.parse::<u32>().is_ok() =>
        {
            return Ok(Some(HostEntry { slots: Some(1), ..parse_host(host)? }));
        }
        [key, "=", ..] => {
            return Err(error!("\"{key:.40}=\" has no host; start the line with one"));
        }
        [host, ref rest @ ..] => (parse_host(host)?, rest),
    };
    let mut seen = Vec::new();
    while let [word, ..] = rest {
        let [key, "=", value, after @ ..] = rest else {
            return Err(error!("cannot read \"{word:.40}\"; write HOST slots=N or HOST:N"));
        };
        let name = key.to_ascii_lowercase().replace('-', "_");
        set(&mut entry, &name, value)?;
        if seen.contains(&name) {
            return Err(error!("{key}= is given twice; keep one"));
        }
        seen.push(name);
        rest = after;
    }
    match (entry.slots, entry.max_slots) {
        (Some(slots), Some(max_slots)) if max_slots < slots => {
            Err(error!("max_slots={max_slots} is less than the {slots} slots; raise it"))
        }
        _ => Ok(Some(HostEntry { slots: entry.slots.or(entry.max_slots), ..entry })),
    }
}

fn set(entry: &mut HostEntry, key: &str, value: &str) -> Result<()> {
    let maximum = key.strip_prefix("max_").or(key.strip_suffix("_max"));
    match (maximum.unwrap_or(key), maximum.is_some()) {
        ("slots" | "count" | "cpu", true) => entry.max_slots = Some(count(value)?),
        ("slots" | "count" | "cpu", false) if entry.slots.is_some() => {
            return Err(error!("the slots are given twice; keep one count"));
        }
        ("slots" | "count" | "cpu", false) if value == "0" => entry.excluded = true,
        ("slots" | "count" | "cpu", false) => {
            (entry.slots, entry.fixed) = (Some(count(value)?), true)
        }
        ("username" | "user_name" | "user", false) => entry.user = Some(user(value)?),
        ("port", false) => {
            let port = value.parse().ok().filter(|&port| port > 0);
            let wrong = || error!("\"{value:.40}\" is no port; write a number from 1 to 65535");
            entry.port = Some(port.ok_or_else(wrong)?);
        }
        ("binding", false) => entry.binding = Some(value.trim_matches(['"', '\'']).into()),
        // The host itself reports its hardware and addresses.
        ("boards" | "sockets" | "cores" | "ifhn", false) => {}
        ("sockets_per_board" | "cores_per_socket", false) => {}
        _ => {
            let meant = nearest(key, ["slots", "max_slots", "username", "port"]);
            return Err(error!("there is no key \"{key:.40}\"; try {}=", meant.unwrap_or("slots")));
        }
    }
    Ok(())
}

/// Checks that no login program can take a user's name for a flag, and no shell for a command.
fn user(name: &str) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c));
    if !is_plain || name.is_empty() || name.starts_with('-') {
        return Err(error!("\"{name:.40}\" is no user; write a login name"));
    }
    Ok(name.into())
}

/// Reads `[^][user@]host[:N]`. An IPv6 address takes a count only in brackets.
fn parse_host(word: &str) -> Result<HostEntry> {
    let included = word.strip_prefix('^').unwrap_or(word);
    let (user, host) = match included.rsplit_once('@') {
        Some((name, host)) => (Some(user(name)?), host),
        None => (None, included),
    };
    let (name, slots) = match host.rsplit_once(':') {
        // In `+e:2` the number counts hosts.
        Some(("+e" | "+E", _)) => (host, None),
        Some((name, "*" | "auto")) => (name, None),
        Some((name, slots)) if host.parse::<Ipv6Addr>().is_err() && !host.ends_with(']') => {
            (name, Some(count(slots)?))
        }
        _ => (host, None),
    };
    Ok(HostEntry {
        target: Target::parse(name)?,
        place: String::new(),
        user,
        port: None,
        slots,
        all_cores: slots.is_none() && name != host,
        binding: None,
        fixed: false,
        max_slots: None,
        excluded: included != word,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "a slots = 2 max-slots=4 # x\nme@b:3 binding=x\nc port=22\n/* e\n*/ \
                          f cpu_max=5\nfe80::1:2\n[::1]:6\n+n1:2\n+e:2\nrank 0=h slot=1:0-2";

    #[test]
    fn the_dialects_mix() {
        let show = |m: &HostEntry| format!("{} {}", m.target, m.slots.unwrap_or(0));
        let read: Vec<_> = parse(SAMPLE, "f").unwrap().iter().map(show).collect();
        assert_eq!(
            read,
            ["a 2", "b 3", "c 0", "f 5", "fe80::1:2 0", "::1 6", "+n1 2", "+e 0", "h 1"]
        );
    }

    #[test]
    fn errors_name_the_line() {
        let lines = "b slot=2|b 4|b:x|b slots=|b slots=4 max_slots=2|b:2 cpu=2|b port=0|+x|+e:0|\
                     b user=u user=v|-v|-v@b|b user=$u|@b|b;c";
        for line in lines.split('|') {
            let message = parse(&format!("a slots=1\n{line}"), "f").unwrap_err().to_string();
            assert!(message.starts_with("f:2: "), "{line}: {message}");
        }
    }

    #[test]
    fn damaged_text_gives_plain_names_or_an_error() {
        let is_plain =
            |word: &str| !word.is_empty() && !word.starts_with('-') && !word.contains(' ');
        for text in crate::util::mutations(SAMPLE) {
            for outcome in [parse(&text, "f"), parse_list(&text.replace(['\n', ' '], ","), "f")] {
                match outcome {
                    Ok(all) => assert!(all.iter().all(|entry| {
                        is_plain(&entry.target.to_string())
                            && entry.user.as_deref().is_none_or(is_plain)
                    })),
                    Err(error) => assert!(error.to_string().starts_with("f:")),
                }
            }
        }
    }
}
