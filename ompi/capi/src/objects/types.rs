//! What the C interface keeps about a datatype.

use std::sync::Arc;

use opal::datatype::Datatype;

use super::table::stale;
use super::*;
use crate::abi::predefined::TYPES;

pub struct TypeRecord {
    pub datatype: Datatype,
    /// `None` for a named predefined datatype.
    pub recipe: Option<Arc<Recipe>>,
    /// Whoever holds a clone keeps the handle valid, even past MPI_Type_free.
    pub(super) lease: Arc<()>,
    pub committed: bool,
    pub name: Vec<u8>,
    pub attributes: Attributes,
}

impl TypeRecord {
    pub fn new(datatype: Datatype) -> Self {
        Self {
            datatype,
            recipe: None,
            lease: Arc::default(),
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
        if self.lingering_types.contains(&id) {
            return Err(stale::<TypeId>());
        }
        self.types.get(id).map(|_| ())
    }

    /// Drops a freed datatype's record, or leaves that to a later call while its handle is leased.
    pub fn release_type(&mut self, id: TypeId) {
        let Self { types, lingering_types, .. } = self;
        lingering_types.push(id);
        lingering_types.retain(|&id| {
            let leased = types.get(id).is_ok_and(|record| Arc::strong_count(&record.lease) > 1);
            if !leased {
                let _ = types.remove(id);
            }
            leased
        });
    }
}
