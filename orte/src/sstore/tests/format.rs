//! The metadata's text: what earlier releases wrote, and what nothing should have written.

use std::time::Duration;

use super::*;

/// Format 1, as it was first released. Every later release must open it: never write it anew.
fn fixture() -> TempDir {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/snapshot-1");
    let copy = scratch();
    for path in tree(&source) {
        let to = copy.path().join(path.strip_prefix(&source).unwrap());
        if path.is_dir() { fs::create_dir(to) } else { fs::copy(path, to).map(drop) }.unwrap();
    }
    copy
}

/// Changes a file's lines and gives it the right checksum, which is returned.
fn rewrite(path: &Path, change: impl FnOnce(&mut Vec<String>)) -> u32 {
    let mut lines: Vec<_> = fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    lines.pop();
    change(&mut lines);
    let text: String = lines.iter().map(|line| format!("{}\n", line.trim_ascii())).collect();
    let checksum = crc32fast::hash(text.as_bytes());
    fs::write(path, format!("{text}# Checksum: {checksum:08x}\n")).unwrap();
    checksum
}

fn set(lines: &mut [String], key: &str, value: &str) {
    let line = lines.iter_mut().find(|line| line.starts_with(&format!("# {key}:"))).unwrap();
    *line = format!("# {key}: {value}");
}

/// Rewrites rank 0's metadata, and the manifest to match.
fn rewrite_local(sequence: &Path, change: impl FnOnce(&mut Vec<String>)) {
    let checksum = rewrite(&local_directory(sequence, 0).join(LOCAL_METADATA), change);
    let checksum = format!("{checksum:08x}");
    rewrite(&sequence.join(MANIFEST), |lines| set(lines, "Local Checksum", &checksum));
}

#[test]
fn the_first_format_opens_and_resumes_when_copied_and_renamed() {
    let base = fixture();
    assert_eq!(restart(base.path()).unwrap(), (0, vec![]));
    let moved = base.path().join(OsString::from_vec(b"another \xff name".into()));
    fs::rename(find(base.path()).unwrap(), &moved).unwrap();
    take(&mut Global::resume(&moved).unwrap()).unwrap();
    assert_eq!((restart(base.path()).unwrap().0, good(&moved)), (1, vec![0, 1]));
}

#[test]
fn metadata_survives_an_editor() {
    let base = fixture();
    for path in tree(base.path()).iter().filter(|path| path.extension() == Some("data".as_ref())) {
        let text = fs::read_to_string(path).unwrap().replace('\n', " \r\n\r\n\t");
        fs::write(path, format!("\u{feff}{}", text.trim_end())).unwrap();
    }
    assert_eq!(restart(base.path()).unwrap(), (0, vec![]));
}

#[test]
fn what_a_later_release_wrote_is_refused_by_name() {
    let base = fixture();
    let sequence = find(base.path()).unwrap().join("0");
    rewrite_local(&sequence, |lines| set(lines, "OPAL CRS Component", "image"));
    rewrite(&sequence.join(MANIFEST), |lines| set(lines, "OPAL CRS Component", "image"));
    refused(Saved::open(&local_directory(&sequence, 0)), "crs component \"image\"");
    rewrite(&sequence.join(MANIFEST), |lines| set(lines, "Skein Snapshot Format", "2"));
    refused(restart(base.path()), "it has format 2, and this release reads format 1");
}

#[test]
fn metadata_too_large_to_read_is_not_written() {
    let (base, mut job) = (scratch(), description());
    job.flags.push("x".repeat(16 << 20).into());
    refused(Global::create(base.path(), None, &job), "limit of 16 MiB");
}

/// The damaged files get right checksums, so that the nonsense reaches the parsers.
#[test]
fn fuzzed_metadata_never_panics_or_gives_wrong_bytes() {
    const VALUES: [&str; 11] =
        ["", "0", "1", "-1", "4294967295", "18446744073709551615", "%", "%é", "%FF", "../0", "1.1"];
    let (mut opened, mut rejected) = (0, 0);
    for seed in 0..1000 {
        let (base, mut random) = (fixture(), fastrand::Rng::with_seed(seed));
        let global = find(base.path()).unwrap();
        let sequence = global.join("0");
        let mutate = |lines: &mut Vec<String>| {
            for _ in 0..random.usize(1..3) {
                let (at, other) = (random.usize(..lines.len()), random.usize(..lines.len()));
                match random.u8(..6) {
                    0 => drop(lines.remove(at)),
                    1 => lines.insert(at, lines[other].clone()),
                    2 => lines.swap(at, other),
                    _ => {
                        let key = lines[at].split(':').next().unwrap();
                        lines[at] = format!("{key}: {}", random.choice(VALUES).unwrap());
                    }
                }
            }
        };
        match seed % 3 {
            0 => rewrite_local(&sequence, mutate),
            1 => drop(rewrite(&sequence.join(MANIFEST), mutate)),
            _ => drop(rewrite(&global.join(GLOBAL_METADATA), mutate)),
        }
        match choose(&global, None) {
            Ok(_) => opened += 1,
            Err(_) => rejected += 1,
        }
        let mut grid = vec![0; state(0, 0).len()];
        let saved = Saved::open(&local_directory(&sequence, 0));
        if saved.and_then(|saved| saved.read("the grid", &mut grid)).is_ok() {
            assert_eq!(grid, state(0, 0), "seed {seed}");
        }
        let _ = Global::resume(&global).and_then(|mut global| take(&mut global));
    }
    assert!(opened > 100 && rejected > 100, "{opened} opened, {rejected} rejected");
}

#[test]
fn timestamps_are_those_of_ctime() {
    let text = |seconds| lines::timestamp(Duration::from_secs(seconds));
    assert_eq!(text(0), "Thu Jan  1 00:00:00 1970");
    assert_eq!(text(951_868_799), "Tue Feb 29 23:59:59 2000");
    assert_eq!(text(4_107_542_400), "Mon Mar  1 00:00:00 2100");
}
