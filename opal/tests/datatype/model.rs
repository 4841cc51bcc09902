//! Random datatypes, each with the flat type map that the standard defines for it.

use fastrand::Rng;
use opal::datatype::{Datatype, Distribution, GridAxis, Order, Primitive, SubarrayAxis};

#[derive(Clone, Default)]
pub struct Map {
    /// Displacements and primitives, in packed order.
    pub entries: Vec<(isize, Primitive)>,
    /// Every place that the type or its padding reaches.
    edges: Vec<(isize, isize)>,
    lower_markers: Vec<isize>,
    upper_markers: Vec<isize>,
}

impl Map {
    pub fn lb(&self) -> isize {
        let natural = self.edges.iter().map(|edge| edge.0).min();
        self.lower_markers.iter().copied().min().or(natural).unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        let natural = self.edges.iter().map(|edge| edge.1).max();
        self.upper_markers.iter().copied().max().or(natural).unwrap_or(0) - self.lb()
    }

    /// The displacement of each packed byte of `count` elements.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let mut array = Map::default();
        array.add(self, 0, count);
        array.entries.iter().flat_map(|&(at, it)| at..at + it.size() as isize).collect()
    }

    fn add(&mut self, old: &Map, first: isize, count: usize) {
        let extent = old.extent();
        for by in (0..count as isize).map(|i| first + i * extent) {
            self.entries.extend(old.entries.iter().map(|&(at, it)| (at + by, it)));
            self.edges.extend(old.edges.iter().map(|&(low, high)| (low + by, high + by)));
            self.lower_markers.extend(old.lower_markers.iter().map(|at| at + by));
            self.upper_markers.extend(old.upper_markers.iter().map(|at| at + by));
        }
    }

    fn of_blocks(old: &Map, blocks: impl IntoIterator<Item = (usize, isize)>) -> Map {
        let mut map = Map::default();
        blocks.into_iter().for_each(|(length, at)| map.add(old, at, length));
        map
    }

    fn padded(mut self) -> Map {
        let align = self.entries.iter().map(|entry| entry.1.align()).max().unwrap_or(1) as isize;
        while self.upper_markers.is_empty() && self.extent() % align != 0 {
            self.edges.iter_mut().for_each(|edge| edge.1 += 1);
        }
        self
    }

    fn resized(self, lb: isize, extent: isize) -> Map {
        Map { lower_markers: vec![lb], upper_markers: vec![lb + extent], ..self }
    }

    /// The elements of an array whose index along every axis is one that `keep(axis, index)` takes.
    fn of_array(
        old: &Map,
        sizes: &[usize],
        order: Order,
        keep: impl Fn(usize, usize) -> bool,
    ) -> Map {
        let mut axes: Vec<usize> = (0..sizes.len()).collect();
        if order == Order::C {
            axes.reverse();
        }
        let total: usize = sizes.iter().product();
        let kept = (0..total).filter(|&flat| {
            let mut rest = flat;
            axes.iter().all(|&axis| {
                let index = rest % sizes[axis];
                rest /= sizes[axis];
                keep(axis, index)
            })
        });
        let extent = old.extent();
        Map::of_blocks(old, kept.map(|flat| (1, flat as isize * extent)))
            .resized(0, total as isize * extent)
    }
}

pub fn random(rng: &mut Rng, depth: usize) -> (Datatype, Map) {
    if depth == 0 || rng.usize(..8) == 0 {
        return leaf(rng);
    }
    let (old, map) = random(rng, depth - 1);
    // Long loops only over small types, so that the flat map stays small.
    let bound = if map.edges.len() < 5 && rng.bool() { 70 } else { 4 };
    let count = rng.usize(..bound);
    let length = rng.usize(..4) + usize::from(rng.bool());
    let (stride, extent) = (rng.isize(-6..9), map.extent());
    let places: Vec<isize> = (0..count).map(|_| rng.isize(-20..40)).collect();
    let blocks: Vec<(usize, isize)> = places.iter().map(|&at| (rng.usize(..4), at)).collect();
    let steps = |by: isize| (0..count as isize).map(move |i| (length, i * by));
    let equal = |scale: isize| places.iter().map(move |at| (length, at * scale));
    let (datatype, map) = match rng.usize(..12) {
        0 => (Datatype::contiguous(count, &old), Map::of_blocks(&map, [(count, 0)])),
        1 => (
            Datatype::vector(count, length, stride, &old),
            Map::of_blocks(&map, steps(stride * extent)),
        ),
        2 => (
            Datatype::hvector(count, length, stride * 7, &old),
            Map::of_blocks(&map, steps(stride * 7)),
        ),
        3 => {
            let scaled = blocks.iter().map(|&(length, at)| (length, at * extent));
            (Datatype::indexed(blocks.clone(), &old), Map::of_blocks(&map, scaled))
        }
        4 => (Datatype::hindexed(blocks.clone(), &old), Map::of_blocks(&map, blocks)),
        5 => (
            Datatype::indexed_block(length, places.clone(), &old),
            Map::of_blocks(&map, equal(extent)),
        ),
        6 => {
            (Datatype::hindexed_block(length, places.clone(), &old), Map::of_blocks(&map, equal(1)))
        }
        7 => {
            let extent = rng.isize(-16..80);
            (old.resized(stride, extent), map.resized(stride, extent))
        }
        8 => return subarray(rng, &old, &map),
        9 => return darray(rng, &old, &map),
        _ => return structure(rng, depth, (old, map)),
    };
    (datatype.unwrap(), map)
}

fn leaf(rng: &mut Rng) -> (Datatype, Map) {
    let scalar = |it: Primitive| Map {
        entries: vec![(0, it)],
        edges: vec![(0, it.size() as isize)],
        ..Map::default()
    };
    let primitive = Primitive::ALL[rng.usize(..Primitive::ALL.len())];
    let map = primitive.pair().map_or(scalar(primitive), |(value, index)| {
        let mut map = scalar(value);
        map.add(&scalar(index), value.size().max(index.align()) as isize, 1);
        map.padded()
    });
    (Datatype::of(primitive).clone(), map)
}

fn structure(rng: &mut Rng, depth: usize, first: (Datatype, Map)) -> (Datatype, Map) {
    let mut members = vec![first];
    for _ in 0..rng.usize(..4) {
        let marker = Map { edges: vec![(0, 0)], ..Map::default() };
        members.push(match rng.usize(..12) {
            0 => (Datatype::lower_marker(), Map { lower_markers: vec![0], ..marker }),
            1 => (Datatype::upper_marker(), Map { upper_markers: vec![0], ..marker }),
            _ => random(rng, depth / 2),
        });
    }
    let (mut map, mut fields, mut end) = (Map::default(), Vec::new(), 0);
    for (datatype, member) in &members {
        // Half the fields touch the one before, so that blocks get merged.
        let (length, at) = (rng.usize(..3), if rng.bool() { end } else { rng.isize(-40..200) });
        end = at + length as isize * member.extent();
        map.add(member, at, length);
        fields.push((length, at, datatype));
    }
    (Datatype::structure(fields).unwrap(), map.padded())
}

fn order(rng: &mut Rng) -> Order {
    if rng.bool() { Order::C } else { Order::Fortran }
}

fn subarray(rng: &mut Rng, old: &Datatype, map: &Map) -> (Datatype, Map) {
    let sizes: Vec<usize> = (0..rng.usize(1..4)).map(|_| rng.usize(1..5)).collect();
    let axis = |&size: &usize| {
        let start = rng.usize(..size);
        SubarrayAxis { size, start, subsize: rng.usize(1..=size - start) }
    };
    let axes: Vec<SubarrayAxis> = sizes.iter().map(axis).collect();
    let order = order(rng);
    let keep = |axis: usize, i: usize| i.wrapping_sub(axes[axis].start) < axes[axis].subsize;
    (Datatype::subarray(&axes, order, old).unwrap(), Map::of_array(map, &sizes, order, keep))
}

fn darray(rng: &mut Rng, old: &Datatype, map: &Map) -> (Datatype, Map) {
    let sizes: Vec<usize> = (0..rng.usize(1..3)).map(|_| rng.usize(1..10)).collect();
    let (mut axes, mut shares, mut rank, mut grid) = (Vec::new(), Vec::new(), 0, 1);
    for &size in &sizes {
        let (processes, extra) = (rng.usize(1..4), rng.usize(1..4));
        let least = size.div_ceil(processes);
        let (distribution, block, processes) = match rng.usize(..5) {
            0 => (Distribution::None, size, 1),
            1 => (Distribution::Block(None), least, processes),
            2 => (Distribution::Block(Some(least + extra)), least + extra, processes),
            3 => (Distribution::Cyclic(None), 1, processes),
            _ => (Distribution::Cyclic(Some(extra)), extra, processes),
        };
        let coordinate = rng.usize(..processes);
        (rank, grid) = (rank * processes + coordinate, grid * processes);
        axes.push(GridAxis { size, distribution, processes });
        shares.push((block, coordinate));
    }
    let order = order(rng);
    let keep = |axis: usize, i: usize| i / shares[axis].0 % axes[axis].processes == shares[axis].1;
    let datatype = Datatype::darray(grid, rank, &axes, order, old).unwrap();
    (datatype, Map::of_array(map, &sizes, order, keep))
}
