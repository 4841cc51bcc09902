//! Files that change after they were committed.

use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use super::*;

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

const DAMAGES: [fn(&Path); 6] = [
    |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
    |path| edit(path, Vec::clear),
    |path| edit(path, |bytes| bytes.push(b'x')),
    |path| edit(path, |bytes| bytes.fill(0)),
    |path| fs::remove_file(path).unwrap(),
    |path| {
        fs::remove_file(path).unwrap();
        nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    },
];

#[test]
fn damage_to_any_file_is_named_and_costs_at_most_one_snapshot() {
    let base = scratch();
    let global = job(base.path(), 2).path().to_owned();
    let mut files = tree(&global);
    files.retain(|path| path.is_file() && !path.ends_with("lock"));
    assert_eq!(files.len(), 11);
    for path in &files {
        let original = fs::read(path).unwrap();
        let check = |damage: &dyn Fn(&Path)| {
            damage(path);
            let (seq, notes) = restart(base.path()).unwrap();
            assert_eq!(seq, u64::from(!path.starts_with(global.join("1"))), "{path:?}");
            let notes = match path.starts_with(global.join("0")) {
                true => vec![choose(&global, Some(0)).unwrap_err().to_string()],
                false => notes,
            };
            assert!(
                matches!(&notes[..], [one] if one.contains(path.to_str().unwrap())),
                "{notes:?}"
            );
            let _ = fs::remove_file(path);
            fs::write(path, &original).unwrap();
        };
        DAMAGES.iter().for_each(|damage| check(damage));
        for at in (0..original.len()).step_by(original.len().div_ceil(20)) {
            check(&|path| edit(path, |bytes| bytes[at] ^= 1 << (at % 8)));
        }
    }
}

#[test]
fn whole_files_in_the_wrong_place_are_damage() {
    for (from, to) in [
        ("0/opal_snapshot_0.ckpt", "1/opal_snapshot_0.ckpt"),
        ("1/opal_snapshot_0.ckpt", "1/opal_snapshot_1.ckpt"),
        ("0", "1"),
    ] {
        let base = scratch();
        let global = job(base.path(), 2);
        let [from, to] = [from, to].map(|name| global.path().join(name));
        fs::remove_dir_all(&to).unwrap();
        fs::rename(from, to).unwrap();
        refused(choose(global.path(), Some(1)), "snapshot 1 is damaged");
    }
}

#[test]
fn none_good_differs_from_none_taken() {
    let base = scratch();
    let mut global = job(base.path(), 0);
    let path = &global.path().to_owned();
    write_ranks(&global.begin().unwrap()).unwrap();
    assert!(!any_taken(path));
    refused(restart(path), "has been taken yet");
    refused(restart(path), "snapshot 0 is incomplete");
    let snapshot = take(&mut global).unwrap();
    let lost = || {
        assert!(any_taken(path));
        refused(restart(path), "is good");
        refused(restart(path), "snapshot 1 is");
    };
    fs::remove_file(local_directory(&snapshot.directory(), 1).join(IMAGE)).unwrap();
    lost();
    fs::remove_file(snapshot.metadata()).unwrap();
    lost();
    fs::remove_dir_all(snapshot.directory()).unwrap();
    lost();
}

#[test]
fn pruning_does_not_count_a_damaged_snapshot() {
    for case in ["written to", "found by a recovery", "resumed"] {
        let base = scratch();
        let mut global = job(base.path(), 2);
        let path = global.path().to_owned();
        let image = path.join("1/opal_snapshot_1.ckpt/image");
        let image = fs::File::options().write(true).open(image).unwrap();
        let time = image.metadata().unwrap().modified().unwrap();
        image.write_all_at(b"X", 0).unwrap();
        image.set_modified(time).unwrap();
        match case {
            "written to" => image.set_modified(SystemTime::UNIX_EPOCH).unwrap(),
            "found by a recovery" => global.adopt(&choose(&path, None).unwrap().0),
            _ => {
                drop(global);
                global = Global::resume(&path).unwrap();
            }
        }
        take(&mut global).unwrap();
        assert_eq!(good(&path), [0, 2], "{case}");
        take(&mut global).unwrap();
        assert_eq!(present(&path), [2, 3], "{case}");
    }
}

#[test]
fn a_large_part_is_checked_in_every_span() {
    let base = scratch();
    let mut global = job(base.path(), 0);
    let mut large = vec![0; 2 * verify::SPAN as usize + 5];
    (0..large.len()).step_by(4099).for_each(|at| large[at] = (at / 7) as u8);
    let pending = global.begin().unwrap();
    let parts = [("z", &b"abc"[..]), ("large", &large)];
    let locals = [0, 1].map(|r| write_local(&pending.directory, name(r), &parts[..=r as usize]));
    let snapshot = global.commit(pending, locals.map(Result::unwrap).into()).unwrap();
    assert_eq!(good(global.path()), [0]);
    let dir = local_directory(&snapshot.directory(), 1);
    let (saved, mut read) = (Saved::open(&dir).unwrap(), vec![1; large.len()]);
    saved.read("large", &mut read).unwrap();
    assert!(read == large);
    let image = fs::File::options().write(true).open(dir.join(IMAGE)).unwrap();
    for at in [0, verify::SPAN as usize, large.len() - 1] {
        image.write_all_at(&[!large[at]], 3 + at as u64).unwrap();
        refused(choose(global.path(), None), "the checksum of \"large\" is wrong");
        refused(saved.read("large", &mut read), "the checksum of \"large\" is wrong");
        image.write_all_at(&[large[at]], 3 + at as u64).unwrap();
    }
}
