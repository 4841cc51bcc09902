//! Datatypes against a flat type map, and at their limits.

mod model;

use std::collections::HashSet;

use fastrand::Rng;
use model::Map;
use opal::datatype::Primitive::{self, *};
use opal::datatype::{Datatype, Error, MAX_DEPTH, Order, SubarrayAxis};

fn of(primitive: Primitive) -> &'static Datatype {
    Datatype::of(primitive)
}

fn for_random_types(check: impl Fn(u64, &mut Rng, &Datatype, &Map)) {
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let (datatype, map) = model::random(&mut rng, 1 + seed as usize % 3);
        check(seed, &mut rng, &datatype, &map);
    }
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

#[test]
fn sizes_and_bounds_match_the_type_map() {
    for_random_types(|seed, _, datatype, map| {
        let bytes = map.bytes(1);
        let low = bytes.iter().copied().min().unwrap_or(0);
        let high = bytes.iter().map(|at| at + 1).max().unwrap_or(0);
        let got = (datatype.size(), datatype.lb(), datatype.extent());
        assert_eq!(got, (bytes.len(), map.lb(), map.extent()), "seed {seed}");
        assert_eq!((datatype.true_lb(), datatype.true_extent()), (low, high - low), "seed {seed}");
        if datatype.is_dense() {
            assert!(map.bytes(2).into_iter().eq(0..2 * bytes.len() as isize), "seed {seed}");
        }
    });
}

#[test]
fn any_range_packs_and_unpacks_as_the_type_map_says() {
    for_random_types(|seed, rng, datatype, map| {
        let most = (3000 / datatype.size().max(1)).clamp(2, 100);
        let places = map.bytes(rng.usize(1..=most));
        let low = places.iter().copied().min().unwrap_or(0);
        let places: Vec<usize> = places.iter().map(|at| (at - low) as usize).collect();
        let memory = noise(rng, places.iter().max().map_or(0, |at| at + 1));
        for whole in [true, false, false] {
            let offset = if whole { 0 } else { rng.usize(..=places.len()) };
            let end = if whole { places.len() } else { rng.usize(offset..=places.len()) };
            let (range, len) = (&places[offset..end], end - offset);

            let mut packed = vec![0xa5; len + 1];
            let base = memory.as_ptr().wrapping_offset(-low);
            // SAFETY: `memory` spans every place, and `packed` has room for the range.
            unsafe { datatype.pack(base, offset, packed.as_mut_ptr(), len) };
            let expected: Vec<u8> = range.iter().map(|&at| memory[at]).chain([0xa5]).collect();
            assert!(packed == expected, "seed {seed}: packing {offset}..{end}");

            // MPI forbids receiving into entries that overlap.
            if range.iter().collect::<HashSet<_>>().len() == len {
                let (from, mut got, mut expected) =
                    (noise(rng, len), memory.clone(), memory.clone());
                range.iter().zip(&from).for_each(|(&at, &byte)| expected[at] = byte);
                let base = got.as_mut_ptr().wrapping_offset(-low);
                // SAFETY: `got` spans every place, and `from` holds the whole range.
                unsafe { datatype.unpack(base, offset, from.as_ptr(), len) };
                assert!(got == expected, "seed {seed}: unpacking {offset}..{end}");
            }
        }
    });
}

#[test]
fn any_range_lies_where_the_type_map_says() {
    for_random_types(|seed, rng, datatype, map| {
        assert_eq!(datatype.ascends(), map.bytes(1).is_sorted_by(|a, b| a < b), "seed {seed}");
        let places = map.bytes(rng.usize(1..=4));
        let offset = rng.usize(..=places.len());
        let end = rng.usize(offset..=places.len());
        let mut told = Vec::new();
        datatype.for_each_block(offset, end - offset, |at, len| told.extend(at..at + len as isize));
        assert!(told == places[offset..end], "seed {seed}: {offset}..{end}");
    });
}

#[test]
fn elements_are_counted_as_the_type_map_says() {
    for_random_types(|seed, _, datatype, map| {
        let mut bytes = 0;
        for (elements, (_, primitive)) in map.entries.iter().cycle().take(200).enumerate() {
            assert_eq!(datatype.elements_in(bytes), Some(elements), "seed {seed}");
            assert_eq!(datatype.bytes_of(elements), Some(bytes), "seed {seed}");
            if primitive.size() > 1 {
                assert_eq!(datatype.elements_in(bytes + 1), None, "seed {seed}");
            }
            bytes += primitive.size();
        }
    });
}

#[test]
fn every_block_length_is_copied_exactly() {
    let memory = noise(&mut Rng::with_seed(1), 1000);
    for length in 1..=140 {
        for third in [2 * length + 6, 700] {
            let places = [0, length + 3, third];
            let datatype = Datatype::hindexed_block(length, places.map(|at| at as isize), of(Byte));
            let mut packed = vec![0; 3 * length];
            // SAFETY: the blocks end below 1000, and `packed` holds all three.
            unsafe { datatype.unwrap().pack(memory.as_ptr(), 0, packed.as_mut_ptr(), 3 * length) };
            assert_eq!(packed, places.map(|at| &memory[at..at + length]).concat());
        }
    }
}

#[test]
fn a_terabyte_type_is_made_at_once_and_packs_from_its_far_end() {
    let row = Datatype::vector(1 << 20, 1, 2, of(F64)).unwrap();
    let rows = Datatype::hvector(1 << 20, 1, 1 << 25, &row).unwrap();
    assert_eq!((rows.size(), rows.elements_in(rows.size())), (1 << 43, Some(1 << 40)));
    let (last, mut got) = ([1.0, 0.0, 2.0f64], [0.0f64; 2]);
    let base = last.as_ptr().cast::<u8>().wrapping_offset(24 - rows.extent());
    // SAFETY: the last two elements of the type are the first and third of `last`.
    unsafe { rows.pack(base, rows.size() - 16, got.as_mut_ptr().cast(), 16) };
    assert_eq!(got, [1.0, 2.0]);
}

#[test]
fn displacements_may_be_addresses() {
    let (a, b, mut got) = (7u32, 9u32, [0u32; 2]);
    let places = [&a, &b].map(|it| std::ptr::from_ref(it).expose_provenance() as isize);
    let datatype = Datatype::hindexed_block(1, places, of(U32)).unwrap();
    // SAFETY: the displacements are the addresses of two live integers.
    unsafe { datatype.pack(std::ptr::null(), 0, got.as_mut_ptr().cast(), 8) };
    assert_eq!(got, [7, 9]);
}

#[test]
fn adjacent_blocks_merge_into_a_dense_type() {
    let fields = [(2, 0, of(I32)), (0, 99, of(Char)), (1, 8, of(F64))];
    let record = Datatype::structure(fields).unwrap();
    assert!(record.is_dense() && record.primitive().is_none());
    assert!(Datatype::vector(5, 3, 3, &record).unwrap().is_dense());
    assert!(!of(DoubleInt).is_dense() && of(FloatInt).is_dense());
    assert_eq!((of(DoubleInt).extent(), of(ShortInt).true_extent()), (16, 8));
    assert_eq!(Datatype::contiguous(3, of(DoubleInt)).unwrap().primitive(), Some(DoubleInt));
}

#[test]
fn overflow_is_refused() {
    let (big, half) = (isize::MAX, isize::MAX as usize / 2);
    let axis = SubarrayAxis { size: 1 << 32, subsize: 1, start: 0 };
    for made in [
        Datatype::contiguous(half, of(I32)),
        Datatype::contiguous(usize::MAX, of(Byte)),
        Datatype::hvector(half, 1, 0, of(I32)),
        Datatype::vector(2, 1, big, of(I32)),
        Datatype::hvector(3, 1, -big, of(I32)),
        Datatype::hindexed([(1, big)], of(I32)),
        Datatype::hindexed([(1, -big), (1, big - 4)], of(I32)),
        Datatype::structure([(half, 0, of(Byte)); 3]),
        Datatype::subarray(&[axis; 2], Order::C, of(I32)),
        of(I32).resized(big, 1),
    ] {
        assert_eq!(made.unwrap_err(), Error::Overflow);
    }
}

#[test]
fn the_deepest_type_allowed_packs() {
    let mut datatype = Datatype::hvector(2, 1, 2, of(Byte)).unwrap();
    let mut depth = 1;
    while let Ok(deeper) = Datatype::structure([(1, 0, &datatype), (1, 0, of(I8)), (1, 2, of(U8))])
    {
        (datatype, depth) = (deeper, depth + 1);
    }
    assert_eq!(depth, MAX_DEPTH);
    let mut packed = vec![0u8; datatype.size()];
    // SAFETY: every displacement is 0 or 2, and `packed` holds one element.
    unsafe { datatype.pack([4u8, 5, 6].as_ptr(), 0, packed.as_mut_ptr(), packed.len()) };
    assert_eq!(packed, [4, 6].repeat(depth));
    assert_eq!(datatype.elements_in(1), Some(1));
}

#[test]
fn external32_is_big_endian_with_fixed_sizes() {
    let fields = [(1, 0, of(Long)), (1, 8, of(ComplexF32)), (1, 16, of(ShortInt))];
    let record = Datatype::structure(fields).unwrap();
    let parts: [&[u8]; 5] = [
        &(-2i64).to_ne_bytes(),
        &1f32.to_ne_bytes(),
        &(-2f32).to_ne_bytes(),
        &0x0102i16.to_ne_bytes(),
        &7i32.to_ne_bytes(),
    ];
    let packed = parts.concat().repeat(2);
    let mut external = vec![0; 2 * record.external_size()];
    record.to_external(&packed, &mut external);
    let expected = [255, 255, 255, 254, 0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0, 1, 2, 0, 0, 0, 7];
    assert_eq!(external, expected.repeat(2));
    let mut back = vec![0; packed.len()];
    record.from_external(&external, &mut back);
    assert_eq!(back, packed);
}
