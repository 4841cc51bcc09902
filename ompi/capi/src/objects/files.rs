//! What the C interface keeps about an open file, and the representations that files can have.

use std::sync::Arc;

use ompi::io::File;

use super::*;

pub struct FileRecord {
    pub file: Arc<File>,
    /// The view's datatypes as the program gave them.
    pub etype: Ingredient,
    pub filetype: Ingredient,
    pub datarep: Datarep,
}

#[derive(Clone)]
pub enum Datarep {
    Native,
    /// The same bytes as [`Datarep::Native`].
    Internal,
    External32,
    User(Arc<UserDatarep>),
}

pub struct UserDatarep {
    pub name: Vec<u8>,
    pub read: DatarepFn,
    pub write: DatarepFn,
    pub extent: DatarepFn,
    pub extra: usize,
    /// Whether the conversion functions take a large count.
    pub wide: bool,
}

impl Datarep {
    pub fn name(&self) -> &[u8] {
        match self {
            Self::Native => b"native",
            Self::Internal => b"internal",
            Self::External32 => b"external32",
            Self::User(user) => &user.name,
        }
    }
}

impl Objects {
    /// The predefined names may be in capitals, as ROMIO allows.
    pub fn datarep(&self, name: &[u8]) -> Option<Datarep> {
        let predefined = [Datarep::Native, Datarep::Internal, Datarep::External32];
        let user = || self.datareps.iter().find(|it| it.name == name).cloned().map(Datarep::User);
        predefined.into_iter().find(|it| it.name().eq_ignore_ascii_case(name)).or_else(user)
    }
}

impl Mpi {
    /// An open file, which lasts across waits.
    pub fn file(&self, id: FileId) -> Result<Arc<File>> {
        Ok(Arc::clone(&self.objects().files.get(id)?.file))
    }
}
