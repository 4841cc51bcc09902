//! The objects of one kind, by index. The predefined ones come first and cannot be removed.

use std::marker::PhantomData;

use ompi::{Error, Result};
use slab::Slab;

use crate::abi::handles::{CAPACITY, Handle};

pub struct Table<Id, T> {
    objects: Slab<T>,
    id: PhantomData<Id>,
}

impl<Id: Handle, T> Table<Id, T> {
    pub fn new(predefined: impl IntoIterator<Item = T>) -> Self {
        let objects: Slab<T> = predefined.into_iter().enumerate().collect();
        assert_eq!(objects.len(), Id::PREDEFINED.len());
        Self { objects, id: PhantomData }
    }

    #[inline]
    pub fn get(&self, id: Id) -> Result<&T> {
        self.objects.get(id.index() as usize).ok_or_else(stale::<Id>)
    }

    pub fn get_mut(&mut self, id: Id) -> Result<&mut T> {
        self.objects.get_mut(id.index() as usize).ok_or_else(stale::<Id>)
    }

    pub fn insert(&mut self, object: T) -> Id {
        let index = self.objects.insert(object);
        assert!(index < CAPACITY as usize, "the program has leaked {index} {}s", Id::NOUN);
        Id::from_index(index as u32)
    }

    pub fn remove(&mut self, id: Id) -> Result<T> {
        if self.is_predefined(id) {
            let message = format_args!("a predefined {} cannot be freed", Id::NOUN);
            return Err(Error::new(Id::CLASS, message));
        }
        self.objects.try_remove(id.index() as usize).ok_or_else(stale::<Id>)
    }

    pub fn is_predefined(&self, id: Id) -> bool {
        (id.index() as usize) < Id::PREDEFINED.len()
    }
}

#[cold]
pub(super) fn stale<Id: Handle>() -> Error {
    Error::new(Id::CLASS, format_args!("the {} has been freed, or never existed", Id::NOUN))
}
