//! What the C interface keeps about a datatype.

use std::sync::Arc;

use opal::datatype::Datatype;

use super::table::stale;
use super::*;
use crate::abi::predefined::TYPES;

pub struct TypeRecord {
    pub datatype: Datatype,
    /// `None` for a named predefined datatype.
    pub contents: Option<Arc<Contents>>,
    /// Whoever holds a clone keeps the handle valid, even past MPI_Type_free.
    pub(super) keep_alive: Arc<()>,
    pub committed: bool,
    pub name: Vec<u8>,
    pub attributes: Attributes,
}

impl TypeRecord {
    pub fn new(datatype: Datatype) -> Self {
        Self {
            datatype,
            contents: None,
            keep_alive: Arc::default(),
            committed: false,
            name: Vec::new(),
            attributes: Attributes::default(),
        }
    }
}

pub(super) fn predefined() -> impl Iterator<Item = TypeRecord> {
    let basic = TYPES.iter().map(|&(name, primitive)| (name, Datatype::of(primitive).clone()));
    let markers = [("MPI_LB", Datatype::lower_marker()), ("MPI_UB", Datatype::upper_marker())];
    basic.chain(markers).map(|(name, datatype)| TypeRecord {
        committed: true,
        name: name.into(),
        ..TypeRecord::new(datatype)
    })
}

impl Mpi {
    /// A datatype, committed or not.
    #[inline]
    pub fn datatype(&self, id: TypeId) -> Result<&Datatype> {
        Ok(&self.objects().types.get(id)?.datatype)
    }
}

impl Objects {
    /// Whether the datatype has a name in `mpi.h`, or stands for a Fortran kind.
    pub fn is_predefined_type(&self, id: TypeId) -> bool {
        self.types.is_predefined(id) || self.fortran_kinds.contains(&id)
    }

    /// Fails unless the program may free the datatype.
    pub fn check_type_is_freeable(&self, id: TypeId) -> Result<()> {
        if self.is_predefined_type(id) {
            return Err(Error::new(ErrorClass::Type, "a predefined datatype cannot be freed"));
        }
        if self.freed_types.contains(&id) {
            return Err(stale::<TypeId>());
        }
        self.types.get(id).map(|_| ())
    }

    /// Drops a freed datatype's record, or leaves that to a later call while a pending reduction
    /// still needs its handle.
    pub fn release_type(&mut self, id: TypeId) {
        let Self { types, freed_types, .. } = self;
        freed_types.push(id);
        freed_types.retain(|&id| {
            let is_in_use =
                types.get(id).is_ok_and(|record| Arc::strong_count(&record.keep_alive) > 1);
            if !is_in_use {
                let _ = types.remove(id);
            }
            is_in_use
        });
    }
}
