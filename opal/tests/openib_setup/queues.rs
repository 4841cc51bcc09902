use opal::btl::openib::queues::{Kind, Needs, Queue, check, default, describe, parse};

use crate::{assert_says, mutated};

const NEEDS: Needs =
    Needs { eager_limit: 12288, max_send_size: 65536, free_list_max: None, btls_per_lid: 1 };
const OPEN_MPI: &str =
    "P,128,256,192,128:S,2048,1024,1008,64:S,12288,1024,1008,64:S,65536,1024,1008,64";

#[test]
fn absent_and_empty_fields_take_their_defaults() {
    for (text, full) in [
        ("P,128,", "P,128,256,192,128,4"),
        ("P,128,100", "P,128,100,75,50,4"),
        (" P , 128 , 100 , , 10 : ", "P,128,100,75,10,20"),
        ("P,128,4,1,100", "P,128,4,1,100,1"),
        ("S,128,", "S,128,256,192,48,64,12"),
        ("X,128,1024,,,16", "X,128,1024,768,192,16,3"),
        ("S,128,2,1", "S,128,2,1,1,1,1"),
        ("S,128,8,4,2,4,0", "S,128,8,4,2,4,1"),
        ("S,128,1,0,1,1,0", "S,128,1,0,1,1,0"),
    ] {
        assert_eq!(describe(&parse(text).unwrap()), full, "{text}");
    }
}

#[test]
fn bad_specifications_are_refused_with_the_cause() {
    let nine: Vec<_> = (1..10).map(|n| format!("S,{n}00,8")).collect();
    for (text, cause) in [
        (" : ", "no queue"),
        ("s,128,8", "capital"),
        ("P,128", "3 to 6"),
        ("P,128,8,4,4,4,4", "3 to 6"),
        ("S,128,8,4,4,4,4,4", "3 to 7"),
        ("X,128,8:S,256,8", "mixed"),
        ("P,128,8:X,256,8", "mixed"),
        ("S,128,8:S,128,8", "ascend"),
        ("S,,8", "size cannot"),
        ("S,63,8", "size cannot"),
        ("S,128,many", "num cannot be \"many\""),
        ("S,128,-8", "num cannot"),
        ("S,128,99999999999", "num cannot"),
        ("P,128,8,8", "above low"),
        ("P,128,8,4,0", "window cannot"),
        ("S,128,8,4,0", "max_sends cannot"),
        ("S,128,8,4,1,0", "init cannot"),
        ("S,128,8,4,1,9", "init (9)"),
        ("S,128,8,4,1,8,9", "limit (9)"),
        (&nine.join(":"), "limit is 8"),
    ] {
        assert_says(parse(text).unwrap_err(), &[cause]);
    }
}

#[test]
fn queues_are_held_against_the_other_parameters() {
    let held = |text, needs| check(&parse(text).unwrap(), &needs);
    assert_eq!(held(OPEN_MPI, NEEDS), Ok(vec![]));
    let small = Needs { eager_limit: 128, max_send_size: 128, ..NEEDS };
    let limited = Needs { free_list_max: Some(259), ..NEEDS };
    for (text, needs, cause) in [
        ("S,65535,8", NEEDS, "at least 65536"),
        ("S,65536,8", Needs { eager_limit: 70000, ..NEEDS }, "at least 70000"),
        ("S,4095,8", small, "at least 4096"),
        ("X,65536,8", Needs { btls_per_lid: 2, ..NEEDS }, "btls_per_lid"),
        ("P,65536,256", limited, "needs 260"),
    ] {
        assert_says(held(text, needs).unwrap_err(), &[cause]);
    }
    assert_eq!(held("S,65536,259", limited), Ok(vec![]));
    assert_says(held("S,65537,8", NEEDS).unwrap().concat(), &["save memory"]);
    assert_says(held("P,65536,16,4,11", NEEDS).unwrap().concat(), &["above the window"]);
}

#[test]
fn the_default_is_shared_and_starts_with_about_four_mebibytes() {
    let posted = |queue: &Queue| queue.size * queue.sharing().unwrap().initial as usize;
    let bytes: usize = default(&NEEDS, false).iter().map(posted).sum();
    assert!((3_800_000..=4 << 20).contains(&bytes), "{bytes}");
    assert!(default(&NEEDS, true).iter().all(|queue| matches!(queue.kind, Kind::PerPeer { .. })));
}

#[test]
fn the_default_obeys_the_rules_for_any_limits() {
    for eager_limit in [128, 256, 2048, 2049, 12288, 65536, 1 << 20] {
        for max_send_size in [4096, 12288, 65536, 1 << 30] {
            for iwarp in [false, true] {
                let needs = Needs { eager_limit, max_send_size, ..NEEDS };
                let queues = default(&needs, iwarp);
                assert_eq!(check(&queues, &needs), Ok(vec![]));
                assert_eq!(parse(&describe(&queues)), Ok(queues));
            }
        }
    }
}

#[test]
fn mutated_specifications_are_refused_or_sound() {
    let words = [",", ":", "P", "S", "X", "0", "1", "9", "-", " ", "é", "16777216", "4294967296"];
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..30_000 {
        let text = mutated(&mut rng, [OPEN_MPI, "P,64,9,,,", "X,64,9,,,,"][round % 3], &words);
        let Ok(queues) = parse(&text) else { continue };
        accepted += 1;
        for queue in &queues {
            assert!(queue.low < queue.count && queue.count <= queue.capacity(), "{text}");
            let sharing = queue.sharing();
            assert!(sharing.is_none_or(|s| (1..=queue.count).contains(&s.initial)), "{text}");
        }
        assert!(check(&queues, &NEEDS).is_err() || queues.last().unwrap().size >= 65536);
        assert_eq!(parse(&describe(&queues)), Ok(queues), "{text}");
    }
    assert!(accepted > 1000);
}
