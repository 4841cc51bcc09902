//! How a datatype was made: its constructor and arguments, as MPI_Type_get_contents returns them.

use std::sync::Arc;

use opal::datatype::Datatype;

use super::*;

pub struct Recipe {
    pub combiner: Constant,
    /// Whether a `_c` constructor was called, whose counts and addresses are all large counts.
    wide: bool,
    pub integers: Vec<i32>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<isize>,
    pub ingredients: Vec<Ingredient>,
}

/// A datatype that another was made from. The program may have freed its handle since.
#[derive(Clone)]
pub enum Ingredient {
    Predefined(TypeId),
    Derived(Datatype, Option<Arc<Recipe>>),
}

impl Recipe {
    pub fn new(combiner: Constant, wide: bool) -> Self {
        Self {
            combiner,
            wide,
            integers: Vec::new(),
            addresses: Vec::new(),
            large_counts: Vec::new(),
            ingredients: Vec::new(),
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

/// Duplicating and resizing can chain recipes without limit, so this must not recurse.
impl Drop for Recipe {
    fn drop(&mut self) {
        while let Some(ingredient) = self.ingredients.pop() {
            if let Ingredient::Derived(_, Some(recipe)) = ingredient
                && let Some(mut last_use) = Arc::into_inner(recipe)
            {
                self.ingredients.append(&mut last_use.ingredients);
            }
        }
    }
}

impl Objects {
    pub fn ingredient(&self, id: TypeId) -> Result<Ingredient> {
        if self.is_predefined_type(id) {
            return Ok(Ingredient::Predefined(id));
        }
        let record = self.types.get(id)?;
        Ok(Ingredient::Derived(record.datatype.clone(), record.recipe.clone()))
    }

    /// The handle of a predefined ingredient, or a new one for a derived ingredient.
    pub fn handle_of(&mut self, ingredient: &Ingredient) -> TypeId {
        match ingredient.clone() {
            Ingredient::Predefined(id) => id,
            Ingredient::Derived(datatype, recipe) => {
                let mut record = TypeRecord::new(datatype);
                (record.recipe, record.committed) = (recipe, true);
                self.types.insert(record)
            }
        }
    }
}
