//! The README and the pages under `docs/` agree with each other and with the programs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use skein_tests::{Job, Trial, source_dir, trials};

pub fn trials() -> Vec<Trial> {
    trials![every_link_leads_somewhere, every_flag_of_mpirun_exists]
}

fn pages() -> Result<Vec<(PathBuf, String)>> {
    let root = source_dir().join("..");
    let docs = fs::read_dir(root.join("docs"))?.flatten().map(|entry| entry.path());
    let paths = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths
        .chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name)))
        .map(|it| Ok((it.clone(), fs::read_to_string(it)?)))
        .collect()
}

fn every_link_leads_somewhere() -> Result<()> {
    let anchor = |heading: &str| {
        let kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.chars().filter(kept).collect::<String>().replace(' ', "-")
    };
    for (page, text) in pages()? {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == place);
            let leads = target.exists() && (place.is_empty() || has(fs::read_to_string(&target)?));
            ensure!(leads, "{}: {link}", page.display());
        }
    }
    Ok(())
}

fn every_flag_of_mpirun_exists() -> Result<()> {
    let help = Job::script("mpirun --help-all")?.run()?.stdout;
    for (page, text) in pages()? {
        for line in text.lines().filter(|line| line.starts_with("mpirun ")) {
            let own = line.split(' ').take_while(|word| !word.starts_with("./") && *word != "gdb");
            for flag in own.filter(|word| word.starts_with("--")) {
                ensure!(
                    help.split([' ', ',', '\n']).any(|it| it == flag),
                    "{}: {flag}",
                    page.display()
                );
            }
        }
    }
    Ok(())
}
