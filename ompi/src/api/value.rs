//! Messages that hold a serde value: a version byte, and then the value in postcard's format.
//! Snapshots store values in the same format, so every version must stay readable.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Comm, Message, Status};
use crate::coll::Root;
use crate::request::{Peer, Tag};
use crate::{Error, ErrorClass, Result};

const VERSION: u8 = 1;

pub(super) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    postcard::to_extend(value, vec![VERSION]).map_err(|error| {
        Error::new(ErrorClass::Type, format_args!("the value cannot be serialized: {error}"))
    })
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], holder: &str) -> Result<T> {
    let why = match bytes {
        [VERSION, body @ ..] => match postcard::take_from_bytes(body) {
            Ok((value, [])) => return Ok(value),
            Ok((_, rest)) => format!("{} bytes are left over", rest.len()),
            Err(error) => error.to_string(),
        },
        _ => "no value was sent".to_owned(),
    };
    let name = std::any::type_name::<T>();
    Err(Error::new(ErrorClass::Type, format_args!("the {holder} does not hold a {name}: {why}")))
}

impl Comm<'_> {
    /// Sends any value that serde can serialize, as one message.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let names = vec!["ion".to_owned(), "electron".to_owned()];
    /// match world.rank() {
    ///     0 if world.size() > 1 => world.send_value(&names, 1, 0)?,
    ///     1 => assert_eq!(world.recv_value::<Vec<String>>(0, 0)?.0, names),
    ///     _ => {}
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn send_value(
        &self,
        value: &(impl Serialize + ?Sized),
        to: impl Into<Peer>,
        tag: u32,
    ) -> Result<()> {
        self.send(&encode(value)?, to, tag)
    }

    /// Receives what [`send_value`](Self::send_value) sent. The message does not name its type.
    pub fn recv_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<(T, Status)> {
        self.mprobe(from, tag)?.recv_value()
    }

    /// Replaces every other member's `value` with the root's.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let mut input = (world.rank() == 0).then(|| "mesh.dat".to_owned());
    /// world.bcast_value(&mut input, 0)?;
    /// assert_eq!(input.as_deref(), Some("mesh.dat"));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn bcast_value<T: Serialize + DeserializeOwned>(
        &self,
        value: &mut T,
        root: impl Into<Root>,
    ) -> Result<()> {
        let root = root.into();
        let sends = self.is_root(root);
        // A root that cannot serialize still takes part, so that the others fail and do not wait.
        let encoded = if sends { encode(value) } else { Ok(Vec::new()) };
        let failure = encoded.as_ref().err().cloned();
        let mut bytes = encoded.unwrap_or_default();
        let mut len = bytes.len();
        self.bcast(&mut len, root)?;
        bytes.resize(len, 0);
        self.bcast(&mut bytes, root)?;
        if !sends && root != Root::Null {
            *value = decode(&bytes, "message")?;
        }
        failure.map_or(Ok(()), Err)
    }
}

impl Message<'_> {
    /// Receives this message as a value, as [`Comm::recv_value`] does.
    pub fn recv_value<T: DeserializeOwned>(self) -> Result<(T, Status)> {
        let (bytes, status) = self.recv_vec()?;
        Ok((decode(&bytes, "message")?, status))
    }
}
