//! The manual pages (`roff`) and shell completions (`shells`) of all the programs, which are made
//! from each program's [`Page`].

pub mod roff;
pub mod shells;

use crate::cli::page::{Chapter, Page};

/// A program with all its flags.
pub type Manual = (Page, Vec<Chapter>);

/// Every program that users run.
pub fn all() -> Vec<Manual> {
    let launchers = ["mpirun", "mpiexec", "oshrun"];
    let launchers =
        launchers.map(|name| (Page { name, ..crate::cli::PAGE }, crate::cli::chapters()));
    let tools = [
        crate::tools::ompi_ps::PAGE,
        crate::tools::ompi_info::PAGE,
        crate::tools::ompi_checkpoint::PAGE,
        crate::tools::ompi_restart::request::PAGE,
        crate::tools::skein_check::PAGE,
    ];
    launchers
        .into_iter()
        .chain(tools.map(|page| (page, vec![("Flags", page.flags.into())])))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_help_fits_a_screen_and_no_two_flags_share_a_name() {
        for (page, chapters) in super::all() {
            let text = page.help();
            assert!(text.lines().count() <= 24 && text.lines().all(|it| it.len() <= 100), "{text}");
            let mut seen = std::collections::HashSet::new();
            for name in chapters.iter().flat_map(|it| &it.1).flat_map(|flag| flag.names()) {
                assert!(seen.insert(name.trim_start_matches('-')), "{name}");
            }
        }
    }
}
