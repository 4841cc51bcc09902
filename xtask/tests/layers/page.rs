//! Reads the order of one crate's modules from the architecture page. It knows no Rust.

pub const PAGE: &str = "docs/architecture.md";

/// A module that the page names. Modules of one row share a line, and lower layers have later lines.
pub struct Entry {
    pub module: String,
    pub line: usize,
}

pub struct Layers {
    /// Empty if the page has no table for the crate.
    pub entries: Vec<Entry>,
}

impl Layers {
    /// Reads the first table between the crate's heading and the next heading.
    pub fn read(page: &str, name: &str) -> Self {
        let heading = format!("### `{name}`");
        let lines = (1..).zip(page.lines()).skip_while(|(_, text)| !text.starts_with(&heading));
        let section = lines.skip(1).take_while(|(_, text)| !text.starts_with('#'));
        let is_row = |(_, text): &(usize, &str)| text.starts_with('|');
        // The first two lines of a table are its header and the rule below that.
        let rows = section.skip_while(|line| !is_row(line)).take_while(is_row).skip(2);
        let entries = rows.flat_map(|(line, row)| {
            let quoted = row.split('|').nth(1).unwrap_or_default().split('`').skip(1).step_by(2);
            quoted.map(move |module| Entry { module: module.to_owned(), line })
        });
        Self { entries: entries.collect() }
    }

    pub fn line_of(&self, module: &str) -> Option<usize> {
        self.entries.iter().find(|entry| entry.module == module).map(|entry| entry.line)
    }
}
