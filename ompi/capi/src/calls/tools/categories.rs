//! Categories: one for each framework, which is the first word of a variable's name. No category
//! holds another.

use std::sync::LazyLock;

use ompi::engine::Counter;
use opal::mca::Parameter;

use super::*;

#[derive(Default)]
struct Category {
    name: &'static str,
    controls: Vec<i32>,
    counters: Vec<i32>,
}

static CATEGORIES: LazyLock<Vec<Category>> = LazyLock::new(|| {
    fn of<'a>(
        all: &'a mut BTreeMap<&'static str, Category>,
        name: &'static str,
    ) -> &'a mut Category {
        let name = name.split('_').next().unwrap_or(name);
        all.entry(name).or_insert(Category { name, ..Category::default() })
    }
    let mut all = BTreeMap::new();
    for (index, parameter) in (0..).zip(Parameter::all()) {
        of(&mut all, parameter.name).controls.push(index);
    }
    for (index, counter) in (0..).zip(Counter::ALL) {
        of(&mut all, counter.name).counters.push(index);
    }
    all.into_values().collect()
});

fn category(abi: Abi, index: i32) -> Result<&'static Category> {
    entry(abi, &CATEGORIES, index)
}

fn give_members(members: &[i32], len: i32, indices: Unsized<i32>) -> Result<()> {
    let len = size(Arg { raw: len, name: &"len" }, ErrorClass::Arg)?;
    indices.with_len(len.min(members.len()))?.fill(members.iter().copied());
    Ok(())
}

pub fn t_category_get_num(abi: Abi, num_cat: Out<i32>) -> Result<()> {
    give_count(abi, num_cat, CATEGORIES.len())
}

/// The categories never change, so the update number is always 0.
pub fn t_category_changed(abi: Abi, update_number: Out<i32>) -> Result<()> {
    give_count(abi, update_number, 0)
}

pub fn t_category_get_index(abi: Abi, name: &[u8], cat_index: Out<i32>) -> Result<()> {
    give_index(abi, cat_index, CATEGORIES.iter().position(|it| it.name.as_bytes() == name))
}

pub fn t_category_get_info(
    abi: Abi,
    cat_index: i32,
    name: Text,
    name_len: OptionalOut<i32>,
    desc: Text,
    desc_len: OptionalOut<i32>,
    num_cvars: OptionalOut<i32>,
    num_pvars: OptionalOut<i32>,
    num_categories: OptionalOut<i32>,
) -> Result<()> {
    let category = category(abi, cat_index)?;
    give(num_cvars, category.controls.len() as i32);
    give(num_pvars, category.counters.len() as i32);
    give(num_categories, 0);
    give_text(name, name_len, category.name)?;
    give_text(desc, desc_len, &format!("The variables whose names start with {}.", category.name))
}

pub fn t_category_get_cvars(abi: Abi, index: i32, len: i32, indices: Unsized<i32>) -> Result<()> {
    give_members(&category(abi, index)?.controls, len, indices)
}

pub fn t_category_get_pvars(abi: Abi, index: i32, len: i32, indices: Unsized<i32>) -> Result<()> {
    give_members(&category(abi, index)?.counters, len, indices)
}

/// Serves MPI_T_category_get_categories too, since a category holds neither events nor categories.
pub fn t_category_get_events(abi: Abi, index: i32, len: i32, indices: Unsized<i32>) -> Result<()> {
    category(abi, index).and_then(|_| give_members(&[], len, indices))
}

pub fn t_category_get_num_events(abi: Abi, index: i32, num_events: Out<i32>) -> Result<()> {
    category(abi, index).map(|_| num_events.set(0))
}
