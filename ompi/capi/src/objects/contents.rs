//! How a datatype was made: its constructor and arguments, as MPI_Type_get_contents returns them.

use std::sync::Arc;

use opal::datatype::Datatype;

use super::*;

pub struct Contents {
    pub combiner: Constant,
    /// Whether a `_c` constructor was called, whose counts and addresses are all large counts.
    wide: bool,
    pub integers: Vec<i32>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<isize>,
    pub old_types: Vec<TypeRef>,
}

/// A datatype that a derived datatype or a file's view refers to. It stays valid after the program
/// has freed its handle.
#[derive(Clone)]
pub enum TypeRef {
    Predefined(TypeId),
    Derived(Datatype, Option<Arc<Contents>>),
}

impl Contents {
    pub fn new(combiner: Constant, wide: bool) -> Self {
        Self {
            combiner,
            wide,
            integers: Vec::new(),
            addresses: Vec::new(),
            large_counts: Vec::new(),
            old_types: Vec::new(),
        }
    }

    /// Adds arguments that are `int` in both forms.
    pub fn ints(mut self, values: &[i32]) -> Self {
        self.integers.extend(values);
        self
    }

    /// Adds counts or lengths.
    pub fn counts(self, values: &[usize]) -> Self {
        self.widening(values.iter().map(|&value| value as isize))
    }

    /// Adds displacements that count elements.
    pub fn strides(self, values: &[isize]) -> Self {
        self.widening(values.iter().copied())
    }

    /// Adds displacements that count bytes.
    pub fn spans(mut self, values: &[isize]) -> Self {
        if self.wide { &mut self.large_counts } else { &mut self.addresses }.extend(values);
        self
    }

    fn widening(mut self, values: impl Iterator<Item = isize>) -> Self {
        match self.wide {
            true => self.large_counts.extend(values),
            false => self.integers.extend(values.map(|value| value as i32)),
        }
        self
    }
}

/// Duplicating and resizing can chain datatypes without limit, so a recursive drop could overflow
/// the stack.
impl Drop for Contents {
    fn drop(&mut self) {
        while let Some(type_ref) = self.old_types.pop() {
            if let TypeRef::Derived(_, Some(contents)) = type_ref
                && let Some(mut last_use) = Arc::into_inner(contents)
            {
                self.old_types.append(&mut last_use.old_types);
            }
        }
    }
}

impl Objects {
    pub fn type_ref(&self, id: TypeId) -> Result<TypeRef> {
        if self.is_predefined_type(id) {
            return Ok(TypeRef::Predefined(id));
        }
        let record = self.types.get(id)?;
        Ok(TypeRef::Derived(record.datatype.clone(), record.contents.clone()))
    }

    /// The handle of a predefined datatype, or a new handle for a derived one.
    pub fn handle_of(&mut self, type_ref: &TypeRef) -> TypeId {
        match type_ref.clone() {
            TypeRef::Predefined(id) => id,
            TypeRef::Derived(datatype, contents) => {
                let mut record = TypeRecord::new(datatype);
                (record.contents, record.committed) = (contents, true);
                self.types.insert(record)
            }
        }
    }
}
