//! Lists of ranks, amounts and tables, as the reports write them.

use std::time::Duration;

/// A list of ranks stops after this many runs.
const LONGEST_LIST: usize = 12;

/// "rank 3", or "ranks 0-2,5", of ascending ranks.
pub fn ranks(ranks: &[u32]) -> String {
    let runs = Vec::from_iter(ranks.chunk_by(|one, next| one + 1 == *next));
    let mut parts = Vec::from_iter(runs.iter().take(LONGEST_LIST).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }));
    let more: usize = runs.iter().skip(LONGEST_LIST).map(|run| run.len()).sum();
    parts.extend((more != 0).then(|| format!(" and {more} more")));
    let list = parts.join(",").replace(", and", " and");
    format!("rank{} {list}", if ranks.len() == 1 { "" } else { "s" })
}

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 1e-3.. => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{:.2} us", seconds * 1e6),
    }
}

pub fn bytes(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        power => {
            let unit = b"KMGTPE"[power as usize - 1] as char;
            format!("{:.1} {unit}iB", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}

/// Indented lines with aligned columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).flat_map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("  {cell:width$}"));
        format!("\n{}", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// Text from a program, on one line and with nothing that a terminal would obey.
pub fn plain(text: &str) -> String {
    let mut plain = String::new();
    for character in text.chars() {
        match character.is_control() {
            true => plain.extend(character.escape_default()),
            false => plain.push(character),
        }
    }
    plain
}
