//! The bytes of PMI-1 and PMI-2: messages, their framing, and binary values as text. Does no I/O,
//! and knows no command.

use opal::help::Result;
use opal::net::hex;

use crate::error;

/// The longest reply that we accept, in bytes. Servers allow values of 4096 at most.
const REPLY_LIMIT: usize = 64 << 10;
/// The characters that give a PMI-2 message's length.
const HEADER: usize = 6;

/// The last character of a piece that has a successor, and of one that has none.
const MORE: char = '-';
const LAST: char = '.';

/// A version of the protocol. Both versions begin with an exchange in the format of PMI-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// `cmd=NAME key=value`, and a newline.
    One,
    /// A length, and `cmd=NAME;key=value;`.
    Two,
}

/// A request or a reply.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    pub command: String,
    fields: Vec<(String, String)>,
}

impl Message {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| error!("its reply {:?} has no {name}", self.command))
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        let text = self.text(name)?;
        text.parse().map_err(|_| error!("its reply {:?} has {name}={text:.40}", self.command))
    }

    /// Whether the request was carried out. A reply with no `rc` says that it was.
    pub fn succeeded(&self) -> Result<bool> {
        Ok(self.get("rc").is_none() || self.number("rc")? == 0)
    }
}

/// Whether `text` can be a field's value. Servers disagree about escapes, so we use none. It need
/// not be ASCII, as Flux's job ids are not, but bytes that were not UTF-8 cannot be sent back.
pub fn is_plain(text: &str) -> bool {
    !text.contains(|it: char| it.is_control() || it.is_whitespace() || "=;\\\u{fffd}".contains(it))
}

/// A request, whose values must be [plain](is_plain).
pub fn encode(version: Version, command: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    let all = [("cmd", command)].into_iter().chain(fields.iter().copied());
    let pairs: Vec<_> = all.map(|(key, value)| format!("{key}={value}")).collect();
    match version {
        Version::One => pairs.join(" ") + "\n",
        Version::Two => {
            let body = pairs.join(";") + ";";
            format!("{:<HEADER$}{body}", body.len())
        }
    }
    .into_bytes()
}

/// Takes the first message off the front of `received`, if it has arrived whole.
pub fn decode(version: Version, received: &mut Vec<u8>) -> Result<Option<Message>> {
    let (start, end, separator) = match version {
        Version::One => match received.iter().position(|&byte| byte == b'\n') {
            Some(newline) => (0, newline + 1, ' '),
            None => (0, received.len() + 1, ' '),
        },
        Version::Two => {
            let Some(header) = received.get(..HEADER) else { return Ok(None) };
            let header = String::from_utf8_lossy(header);
            let length = header.trim().parse::<usize>();
            let length = length.map_err(|_| error!("it sent {header:?} in place of a length"))?;
            (HEADER, HEADER + length, ';')
        }
    };
    if end > REPLY_LIMIT {
        return Err(error!("it sent a reply of more than {} KiB", REPLY_LIMIT >> 10));
    }
    let Some(body) = received.get(start..end) else { return Ok(None) };
    let body = String::from_utf8_lossy(body);
    let mut fields = Vec::<(String, String)>::new();
    for word in body.trim_end().split(separator).filter(|word| !word.is_empty()) {
        // Some senders put a backslash before a blank within a value, and others do not.
        let is_escaped = fields.last().is_some_and(|(_, value)| value.ends_with('\\'));
        match (word.split_once('='), fields.last_mut()) {
            (Some((key, value)), _) if !is_escaped => fields.push((key.into(), value.into())),
            (_, Some((_, value))) => value.extend([separator].into_iter().chain(word.chars())),
            (_, None) => {}
        }
    }
    let is_whole = version == Version::One || body.ends_with(';');
    if !is_whole || fields.first().is_none_or(|(key, _)| key != "cmd") {
        let shown: String = body.chars().take(60).collect();
        return Err(error!("it sent {shown:?}, which is not a PMI message"));
    }
    received.drain(..end);
    Ok(Some(Message { command: fields.remove(0).1, fields }))
}

/// Encodes `bytes` as one or more plain pieces of at most `limit` characters, which is at least 3.
pub fn split(bytes: &[u8], limit: usize) -> impl Iterator<Item = String> {
    let step = (limit - 1) / 2;
    (0..bytes.len().max(1)).step_by(step).map(move |start| {
        let end = bytes.len().min(start + step);
        format!(
            "{}{}",
            hex::encode(&bytes[start..end]),
            if end < bytes.len() { MORE } else { LAST }
        )
    })
}

/// Appends the bytes of a piece from [`split`], and says whether another piece follows.
pub fn append(piece: &str, bytes: &mut Vec<u8>) -> Result<bool> {
    let damaged = || error!("it returned a value that is cut off or damaged");
    let digits = piece.strip_suffix([MORE, LAST]).ok_or_else(damaged)?;
    let more = piece.ends_with(MORE);
    bytes.extend(hex::decode(digits).filter(|new| !more || !new.is_empty()).ok_or_else(damaged)?);
    Ok(more)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [(Version, &str); 4] = [
        (Version::One, "cmd=get_result rc=0 msg=all went well value=ab.\n"),
        (Version::One, "cmd=get_result  value=ab. \n"),
        (Version::Two, "31    cmd=get_result;rc=0;value=ab.;;"),
        (Version::Two, "    30cmd=get_result;value=ab.;rc=0;"),
    ];

    #[test]
    fn a_reply_decodes_only_when_whole() {
        for (version, text) in SAMPLES {
            let mut received = Vec::new();
            for byte in text.bytes() {
                assert_eq!(decode(version, &mut received).unwrap(), None);
                received.push(byte);
            }
            received.extend(b"next");
            let reply = decode(version, &mut received).unwrap().unwrap();
            assert_eq!((&*reply.command, reply.get("value")), ("get_result", Some("ab.")));
            assert!(reply.succeeded().unwrap());
            assert_eq!(received, b"next");
        }
    }

    #[test]
    fn what_is_not_a_reply_is_an_error() {
        for (version, text) in [
            (Version::One, "SSH-2.0\n"),
            (Version::One, &"x".repeat(REPLY_LIMIT)),
            (Version::Two, "999999cmd"),
            (Version::Two, "-1    cmd"),
            (Version::Two, "9     cmd=a;b=cd;"),
        ] {
            assert!(decode(version, &mut text.into()).is_err(), "{text:.20}");
        }
    }

    #[test]
    fn a_damaged_reply_never_yields_more_than_it_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (version, text) = SAMPLES[random.usize(..SAMPLES.len())];
            let mut bytes = text.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                bytes[random.usize(..text.len())] = random.choice(*b" =;\n09\0\xff\xc3").unwrap();
            }
            match decode(version, &mut bytes) {
                Ok(Some(_)) => assert!(bytes.len() < text.len()),
                _ => assert_eq!(bytes.len(), text.len()),
            }
        }
    }

    #[test]
    fn pieces_carry_any_bytes_and_show_a_cut() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let bytes: Vec<_> = (0..random.usize(..60)).map(|_| random.u8(..)).collect();
            let limit = random.usize(3..40);
            let (mut joined, mut more) = (Vec::new(), true);
            for piece in split(&bytes, limit) {
                assert!(more && piece.len() <= limit && is_plain(&piece));
                assert!(append(&piece[..random.usize(..piece.len())], &mut Vec::new()).is_err());
                more = append(&piece, &mut joined).unwrap();
            }
            assert_eq!((joined, more), (bytes, false));
        }
    }
}
