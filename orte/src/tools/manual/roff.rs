//! Writes a program's manual page in roff.

use std::fmt::Write;

use super::Manual;

fn escaped(text: &str) -> String {
    let text = text.replace('\\', r"\e").replace('-', r"\-").replace('\n', " ");
    if text.starts_with(['.', '\'']) { format!(r"\&{text}") } else { text }
}

/// The manual page of one program. `all` are the programs that it refers to.
pub fn page((page, chapters): &Manual, all: &[Manual]) -> String {
    let [name, summary, usage, about] =
        [page.name, page.summary, page.usage, page.about].map(escaped);
    let mut text = format!(
        ".TH {} 1 \"\" \"Skein MPI {}\" \"Skein MPI\"\n.nh\n.ad l\n.SH NAME\n{name} \\- {summary}\n\
         .SH SYNOPSIS\n.B {name}\n{usage}\n.SH DESCRIPTION\n{about}\n",
        name.to_uppercase(),
        env!("CARGO_PKG_VERSION"),
    );
    for (title, flags) in chapters {
        let _ = writeln!(text, ".SH {}", title.to_uppercase());
        for flag in flags {
            let names =
                Vec::from_iter(flag.names().map(|name| format!(r"\fB{}\fR", escaped(name))));
            let (names, takes, help) = (names.join(", "), escaped(flag.takes), escaped(flag.help));
            let _ = writeln!(text, ".TP\n{names} \\fI{takes}\\fR\n{help}");
        }
    }
    let others =
        all.iter().map(|it| it.0.name).filter(|&other| other != page.name).chain(["mpicc"]);
    let others = Vec::from_iter(others.map(|other| format!(".BR {} (1)", escaped(other))));
    text + &format!(".SH SEE ALSO\n{}\n", others.join(",\n"))
}
