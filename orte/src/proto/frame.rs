//! How a message is framed on a stream: four bytes of length, little-endian, and then the message
//! in postcard's encoding. Owns no socket, and knows no message.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 4;

/// The frame that carries `message`.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).expect("a Vec has room");
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Takes the first message off the front of `received`, if it has arrived whole.
pub fn decode<T: DeserializeOwned>(received: &mut Vec<u8>, limit: usize) -> io::Result<Option<T>> {
    let Some((header, rest)) = received.split_first_chunk::<HEADER>() else { return Ok(None) };
    let length = u32::from_le_bytes(*header) as usize;
    if length > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too long"));
    }
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let message = postcard::from_bytes(body);
    let message = message.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    received.drain(..HEADER + length);
    Ok(Some(message))
}

/// Blocks for the one message that `stream` is about to deliver. Memory grows with the bytes that
/// arrive, not with the length that the frame claims.
pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut received = Vec::new();
    let mut chunk = [0; 4096];
    loop {
        match stream.read(&mut chunk) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(count) => received.extend_from_slice(&chunk[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        if let Some(message) = decode(&mut received, usize::MAX)? {
            return Ok(message);
        }
    }
}

/// Blocks for one message, and reads nothing beyond it, since more may follow on the stream.
pub fn receive_exactly<T: DeserializeOwned>(mut stream: impl Read, limit: usize) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
        _ => error,
    })?;
    let length = u64::from(u32::from_le_bytes(header)).min(limit as u64);
    receive(header.chain(stream.take(length)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::rank::{REQUEST_LIMIT, Request};

    #[test]
    fn a_frame_decodes_only_when_whole() {
        let request = Request::Fence { values: [("k".into(), vec![7; 300])].into() };
        let mut received = Vec::new();
        for byte in encode(&request) {
            assert_eq!(decode::<Request>(&mut received, REQUEST_LIMIT).unwrap(), None);
            received.push(byte);
        }
        assert!(decode::<Request>(&mut received.clone(), 100).is_err());
        assert_eq!(decode(&mut received, REQUEST_LIMIT).unwrap(), Some(request));
        assert!(received.is_empty());
    }

    #[test]
    fn a_damaged_frame_never_panics_or_reads_as_more_than_it_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let values = ["a", "b", "c"].map(|key| (key.into(), vec![1; 20])).into();
        let whole = encode(&Request::Fence { values });
        for _ in 0..5000 {
            let mut frame = whole.clone();
            frame[random.usize(..whole.len())] = random.u8(..);
            if let Ok(Some(request)) = decode::<Request>(&mut frame, REQUEST_LIMIT) {
                assert!(encode(&request).len() <= whole.len());
            }
        }
    }
}
