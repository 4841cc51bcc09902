//! What the C interface keeps about an open file, and the representations that files can have.

use std::sync::Arc;

use ompi::io::File;

use super::*;

pub struct FileRecord {
    pub file: Arc<File>,
    /// The view's datatypes as the program gave them.
    pub etype: TypeRef,
    pub filetype: TypeRef,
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

impl UserDatarep {
    pub fn failure(&self, problem: impl std::fmt::Display) -> Error {
        let name = self.name.escape_ascii();
        Error::new(ErrorClass::Conversion, format_args!("representation \"{name}\": {problem}"))
    }

    /// Asks the program for the size of a predefined datatype in the file.
    pub fn width(&self, abi: Abi, id: TypeId) -> Result<usize> {
        match self.extent.extent(id, self.extra) {
            Ok(width @ 1..) => Ok(width as usize),
            Ok(width) if width == MPI_UNDEFINED.of(abi) as isize => {
                Err(Error::new(ErrorClass::ValueTooLarge, "an extent in the file is too large"))
            }
            Ok(width) => Err(self.failure(format_args!("its extent function gave {width}"))),
            Err(code) => Err(self.failure(format_args!("its extent function returned {code}"))),
        }
    }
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
    /// A counted reference to an open file, which stays valid while the call waits.
    pub fn file(&self, id: FileId) -> Result<Arc<File>> {
        Ok(Arc::clone(&self.objects().files.get(id)?.file))
    }
}
