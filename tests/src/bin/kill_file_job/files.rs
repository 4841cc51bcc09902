//! The directory that a job works on: what is there before it, and what it has come to afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;

/// Makes the files that exist before the job, in a directory for each rank and a shared one.
pub fn prepare(root: &Path, ranks: usize, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    for name in (0..ranks).map(|rank| rank.to_string()).chain(["shared".into()]) {
        let dir = root.join(name);
        fs::create_dir_all(dir.join("d0"))?;
        for name in ["f0", "f1", "f2", "d0/f0", "log"] {
            let mut contents = vec![0; rng.usize(..30_000)];
            rng.fill(&mut contents);
            fs::write(dir.join(name), contents)?;
        }
        fs::set_permissions(dir.join("f1"), Permissions::from_mode(0o640))?;
        fs::hard_link(dir.join("f0"), dir.join("f3"))?;
        symlink("f0", dir.join("d0/f1"))?;
    }
    Ok(())
}

/// A description of everything in a directory, by relative path. It leaves out times and owners.
pub struct Listing(BTreeMap<PathBuf, String>);

impl Listing {
    pub fn of(root: &Path) -> Result<Listing> {
        let (mut entries, mut first_names) = (BTreeMap::new(), BTreeMap::new());
        let mut pending = BTreeSet::from([PathBuf::new()]);
        while let Some(name) = pending.pop_first() {
            let path = root.join(&name);
            let status = fs::symlink_metadata(&path)?;
            let contents = if status.is_dir() {
                for entry in fs::read_dir(&path)? {
                    let entry = entry?.file_name();
                    // An NFS client keeps a deleted file under such a name until just after its close.
                    if !entry.as_encoded_bytes().starts_with(b".nfs") {
                        pending.insert(name.join(entry));
                    }
                }
                "a directory".into()
            } else if status.is_symlink() {
                format!("a link to {}", fs::read_link(&path)?.display())
            } else {
                let mut hasher = DefaultHasher::new();
                fs::read(&path)?.hash(&mut hasher);
                format!("{} bytes with the hash {:x}", status.len(), hasher.finish())
            };
            let mut text = format!("{contents}, of mode {:o}", status.mode() & 0o7777);
            let first = first_names.entry(status.ino()).or_insert_with(|| name.clone());
            if *first != name {
                text += &format!(", the same file as {}", first.display());
            }
            entries.insert(name, text);
        }
        Ok(Listing(entries))
    }

    /// A line for each path that is not as in `expected`.
    pub fn differences(&self, expected: &Listing) -> Vec<String> {
        let names = BTreeSet::from_iter(self.0.keys().chain(expected.0.keys()));
        let differ = |name: &PathBuf| {
            let [found, wanted] =
                [self, expected].map(|it| it.0.get(name).map_or("missing", String::as_str));
            (found != wanted).then(|| format!("{} is {found}, and not {wanted}", name.display()))
        };
        names.into_iter().filter_map(differ).collect()
    }
}
