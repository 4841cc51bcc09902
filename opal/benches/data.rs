//! The speed of packing and of the reduction kernels, on data that fits in cache.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use opal::datatype::{Datatype, Order, Primitive, SubarrayAxis};
use opal::op::Op;

/// Named types, each with a lower bound of zero, and how many of each to pack.
fn layouts() -> Vec<(&'static str, Datatype, usize)> {
    let double = Datatype::of(Primitive::F64);
    let cube = |subsize| SubarrayAxis { size: 32, subsize, start: 0 };
    let scattered = (0..2048).map(|i| i * 5 + i * i % 3);
    let ragged = (0..1024).map(|i| (1 + i as usize % 3, i * 5));
    let types = [
        ("column", Datatype::vector(2048, 1, 8, double), 1),
        ("blocks of 3", Datatype::vector(1024, 3, 8, double), 1),
        ("blocks of 4", Datatype::vector(1024, 4, 8, double), 1),
        ("face of a cube", Datatype::subarray(&[30, 30, 2].map(cube), Order::C, double), 1),
        ("scattered", Datatype::indexed_block(1, scattered, double), 1),
        ("ragged", Datatype::indexed(ragged, double), 1),
        ("padded structs", Ok(Datatype::of(Primitive::ShortInt).clone()), 2048),
    ];
    types.into_iter().map(|(name, made, count)| (name, made.unwrap(), count)).collect()
}

fn packing(criterion: &mut Criterion) {
    for (name, datatype, count) in layouts() {
        let len = count * datatype.size();
        let mut memory = vec![1u8; count * datatype.extent() as usize];
        let mut stream = vec![0u8; len];
        let (base, packed) = (memory.as_mut_ptr(), stream.as_mut_ptr());
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function("pack", |bencher| {
            // SAFETY: `memory` spans `count` elements, and `stream` holds their packed form.
            bencher.iter(|| unsafe { datatype.pack(black_box(base), 0, packed, len) })
        });
        group.bench_function("unpack", |bencher| {
            // SAFETY: `memory` spans `count` elements, and `stream` holds their packed form.
            bencher.iter(|| unsafe { datatype.unpack(black_box(base), 0, packed, len) })
        });
    }
}

fn reductions(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("reduce");
    for (op, primitive) in [
        (Op::Sum, Primitive::F64),
        (Op::Max, Primitive::F32),
        (Op::Sum, Primitive::I32),
        (Op::Land, Primitive::Bool),
        (Op::Prod, Primitive::ComplexF64),
        (Op::MaxLoc, Primitive::DoubleInt),
    ] {
        let kernel = op.kernel(primitive).unwrap();
        let from = vec![0; 12 * 1024];
        let mut into = from.clone();
        group.throughput(Throughput::Bytes(from.len() as u64));
        group.bench_function(format!("{op:?} {primitive:?}"), |bencher| {
            bencher.iter(|| kernel.fold(black_box(&from), &mut into))
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    packing(&mut criterion);
    reductions(&mut criterion);
    criterion.final_summary();
}
