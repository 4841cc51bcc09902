//! The engine's teams and collectives, as the C library calls them.

use std::thread;

use ompi::engine::Engine;
use opal::datatype::Primitive;
use opal::op::Op;
use oshmem::engine::{Checked, Pe, Statics, Team, TeamConfig, Teams};

use crate::{Case, cases};

pub const CASES: &[Case] = cases![start;
    collectives_of_teams_and_active_sets,
    collectives_check_their_arguments,
    threads_use_different_teams,
];

/// Long enough for every algorithm, in words.
const LONG: usize = 40_000;
const UNTOUCHED: u32 = u32::MAX;

fn start(case: fn(&Pe, &Teams) -> Checked<()>) -> Checked<()> {
    // SAFETY: only the PE uses the engine.
    let engine = Box::leak(Box::new(unsafe { Engine::start() }?));
    // SAFETY: the tests read symmetric memory only between collectives.
    let pe = unsafe { Pe::start(engine, Statics::Private) }?;
    case(&pe, &Teams::new(&pe)?)?;
    pe.finalize()?;
    Ok(engine.finalize()?)
}

/// A symmetric array that only collectives touch.
fn words(pe: &Pe) -> Checked<&'static mut [u32]> {
    let len = LONG * pe.size() as usize;
    let at = pe.allocate(4 * len, 4, true)?.unwrap();
    // SAFETY: it is never freed, and no PE puts to it.
    Ok(unsafe { std::slice::from_raw_parts_mut(at.as_ptr().cast(), len) })
}

/// What a member has at an index of its source.
fn word(member: usize, index: usize) -> u32 {
    (index * 8 + member) as u32
}

/// Runs each collective with `count` words to a block.
fn exercise(pe: &Pe, team: &Team, [dest, source]: [&mut [u32]; 2], count: usize) -> Checked<()> {
    let (me, n) = (team.my_pe() as usize, team.n_pes() as usize);
    let used = dest.len().min(3 * count * n + n * n);
    source[..used].iter_mut().zip(0..).for_each(|(slot, at)| *slot = word(me, at));
    let from = source.as_ptr().cast();
    let mut check = |call: &dyn Fn(*mut u8) -> Checked<()>, mut expected: Vec<u32>| {
        dest[..used].fill(UNTOUCHED);
        call(dest.as_mut_ptr().cast())?;
        expected.resize(used, UNTOUCHED);
        assert!(dest[..used] == expected, "{count} words: {:?}", &dest[..used.min(40)]);
        Checked::Ok(())
    };
    let block = |member, first, len| (first..first + len).map(move |at| word(member, at));
    let each = |part: &dyn Fn(usize) -> Vec<u32>| (0..n).flat_map(part).collect::<Vec<_>>();
    let (root, last) = (n as i32 - 1, block(n - 1, 0, count).collect::<Vec<_>>());
    let sums: Vec<u32> = (0..count).map(|at| (0..n).map(|member| word(member, at)).sum()).collect();
    let share = |member: usize| if member == 1 { 0 } else { count / (member + 1) };

    // SAFETY: both arrays are borrowed, and long enough.
    unsafe {
        check(&|to| team.broadcast(pe, to, from, 4, count, root), last.clone())?;
        let others = if me == n - 1 { vec![] } else { last };
        check(&|to| team.broadcast_to_others(pe, to, from, 4, count, root), others)?;
        let joined = each(&|member| block(member, 0, count).collect());
        check(&|to| team.fcollect(pe, to, from, 4, count), joined.clone())?;
        check(&|to| team.collect(pe, to, from, 4, count), joined)?;
        let ragged = each(&|member| block(member, 0, share(member)).collect());
        check(&|to| team.collect(pe, to, from, 4, share(me)), ragged)?;
        let dealt = each(&|member| block(member, me * count, count).collect());
        check(&|to| team.alltoall(pe, to, from, 4, count), dealt)?;
        let few = count.min(LONG / 3);
        let spaced = |member, at| [word(member, 3 * (me * few + at)), UNTOUCHED];
        let dealt = each(&|member| (0..few).flat_map(|at| spaced(member, at)).collect());
        check(&|to| team.alltoalls(pe, to, from, [2, 3], 4, few), dealt)?;
        check(&|to| team.reduce(pe, to, from, count, Op::Sum, Primitive::U32), sums.clone())?;
        let both = source.as_mut_ptr().cast();
        team.reduce(pe, both, both, count, Op::Sum, Primitive::U32)?;
    }
    assert_eq!(source[..count], sums);
    team.barrier(pe)
}

fn collectives_of_teams_and_active_sets(pe: &Pe, teams: &Teams) -> Checked<()> {
    let (dest, source, n) = (words(pe)?, words(pe)?, pe.size() as i32);
    let config = TeamConfig { num_contexts: 2 };
    let backwards = teams.world().split_strided(pe, n - 1, -2, (n + 1) / 2, config)?;
    assert_eq!(backwards.is_some(), (n - 1 - pe.rank() as i32) % 2 == 0);
    let parity = pe.rank() as i32 % 2;
    let alike = teams.active_set(pe, parity, 1, (n + 1 - parity) / 2)?;
    assert_eq!(alike.world_pe(alike.my_pe() as i32), Some(pe.rank()));
    let everyone = teams.active_set(pe, 0, 0, n)?;
    assert_eq!(everyone.comm(), teams.active_set(pe, 0, 0, n)?.comm());

    for team in [teams.world(), teams.shared(), alike, everyone].into_iter().chain(&backwards) {
        for count in [3, 0, 1] {
            exercise(pe, team, [dest, source], count)?;
        }
    }
    exercise(pe, alike, [dest, source], LONG)?;
    backwards.map_or(Ok(()), |team| {
        assert_eq!(team.config(), config);
        team.destroy(pe)
    })
}

fn collectives_check_their_arguments(pe: &Pe, teams: &Teams) -> Checked<()> {
    fn blamed<T: std::fmt::Debug>(result: Checked<T>) -> &'static str {
        result.unwrap_err().argument
    }
    let (team, n, mut stack) = (teams.world(), pe.size() as i32, [0u8; 64]);
    let (heap, private) = (words(pe)?.as_mut_ptr().cast::<u8>(), stack.as_mut_ptr());
    let null = std::ptr::null_mut();
    // SAFETY: nothing else uses either array.
    unsafe {
        assert_eq!(blamed(team.broadcast(pe, private, heap, 1, 1, 0)), "dest");
        assert_eq!(blamed(team.broadcast(pe, heap, heap, 1, 1, n)), "PE_root");
        assert_eq!(blamed(team.broadcast_to_others(pe, heap, heap, 1, 1, -1)), "PE_root");
        assert_eq!(blamed(team.collect(pe, private, heap, 1, 1)), "dest");
        assert_eq!(blamed(team.fcollect(pe, heap, private, 1, 1)), "source");
        assert_eq!(blamed(team.alltoall(pe, heap, heap, 8, usize::MAX / 4)), "source");
        assert_eq!(blamed(team.alltoalls(pe, heap, heap, [0, 1], 1, 1)), "dst");
        assert_eq!(blamed(team.alltoalls(pe, heap, heap, [isize::MAX, 1], 8, 4)), "dest");
        assert_eq!(blamed(team.reduce(pe, heap.add(1), heap, 2, Op::Max, Primitive::U8)), "dest");
        team.reduce(pe, null, null, 0, Op::Max, Primitive::U8)?;
        team.broadcast(pe, null, null, 8, 0, 0)?;
        team.collect(pe, null, null, 8, 0)?;
    }
    assert_eq!(blamed(teams.active_set(pe, 0, 0, n + 1)), "PE_size");
    assert_eq!(blamed(teams.active_set(pe, 0, -1, 1)), "logPE_stride");
    if pe.rank() > 0 {
        assert_eq!(blamed(teams.active_set(pe, 0, 0, 1)), "PE_start");
    }
    team.sync(pe)
}

/// The threads start in opposite orders on neighbouring PEs, and each splits a team of its own.
fn threads_use_different_teams(pe: &Pe, teams: &Teams) -> Checked<()> {
    struct Shared<'a>(&'a Pe);
    // SAFETY: its engine allows threads.
    unsafe impl Send for Shared<'_> {}
    pe.engine().allow_threads();
    let (n, config) = (pe.size() as i32, TeamConfig::default());
    let mut work = Vec::new();
    for (start, stride) in [(0, 1), (n - 1, -1)] {
        let parent = teams.world().split_strided(pe, start, stride, n, config)?.unwrap();
        work.push((parent, words(pe)?, words(pe)?));
    }
    work.rotate_left(pe.rank() as usize % 2);
    thread::scope(|scope| {
        for (parent, dest, source) in work {
            let shared = Shared(pe);
            scope.spawn(move || {
                let pe = { shared }.0;
                for count in [1, 2, 500, 7] {
                    let team = parent.split_strided(pe, 0, 1, n, config).unwrap().unwrap();
                    exercise(pe, &team, [dest, source], count).unwrap();
                    team.destroy(pe).unwrap();
                }
            });
        }
    });
    Ok(())
}
