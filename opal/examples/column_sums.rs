//! Uses opal alone: a datatype picks columns out of a matrix, and a kernel adds them up.

use opal::datatype::{Datatype, Error, Primitive};
use opal::op::Op;

const ROWS: usize = 3;
const COLUMNS: usize = 4;

fn main() -> Result<(), Error> {
    let matrix: [[i32; COLUMNS]; ROWS] = [[1, 2, 3, 4], [10, 20, 30, 40], [100, 200, 300, 400]];

    // Resized to one integer, so that element i of an "array of columns" is column i.
    let integer = Datatype::of(Primitive::I32);
    let column = Datatype::vector(ROWS, 1, COLUMNS as isize, integer)?;
    let column = column.resized(0, integer.extent())?;
    let sum = Op::Sum.kernel(Primitive::I32).expect("integers can be added");

    let mut packed = vec![0; column.size()];
    let mut totals = packed.clone();
    for index in 0..COLUMNS {
        let len = packed.len();
        // SAFETY: this column lies inside the matrix, and `packed` holds one column.
        unsafe { column.pack(matrix.as_ptr().cast(), index * len, packed.as_mut_ptr(), len) };
        sum.fold(&packed, &mut totals);
    }

    for (row, total) in matrix.iter().zip(totals.as_chunks().0) {
        println!("{row:?} adds up to {}", i32::from_ne_bytes(*total));
    }
    Ok(())
}
