//! A program's completions, for bash, zsh and fish.

use std::fmt::Write;

use opal::mca::Parameter;

use super::Manual;
use crate::cli::page::Entry;

/// What may follow a flag.
enum Value {
    None,
    File,
    Directory,
    OneOf(Vec<&'static str>),
    Other,
}

fn value(flag: &Entry) -> Value {
    match flag.values().next() {
        None => Value::None,
        Some("NAME") if flag.usual_name() == "--mca" => {
            Value::OneOf(Parameter::all().iter().map(|parameter| parameter.name).collect())
        }
        Some(word) if word.starts_with("FILE") => Value::File,
        Some(word) if word.starts_with("DIR") => Value::Directory,
        Some(word) if word.contains('|') => {
            Value::OneOf(word.split('|').filter(|it| it.starts_with(char::is_lowercase)).collect())
        }
        Some(_) => Value::Other,
    }
}

fn flags((_, chapters): &Manual) -> impl Iterator<Item = &Entry> {
    chapters.iter().filter(|(title, _)| *title != "Not supported").flat_map(|it| &it.1)
}

fn runs_a_program((page, _): &Manual) -> bool {
    page.usage.contains("PROGRAM")
}

pub fn bash(manual: &Manual) -> String {
    let (name, function) = (manual.0.name, manual.0.name.replace('-', "_"));
    let mut text = format!(
        "_skein_{function}() {{\n    local word=${{COMP_WORDS[COMP_CWORD]}} offer\n    \
         case ${{COMP_WORDS[COMP_CWORD - 1]}} in\n"
    );
    for flag in flags(manual) {
        let offer = match value(flag) {
            Value::None => continue,
            Value::File => "-f".into(),
            Value::Directory => "-d".into(),
            Value::OneOf(words) => format!("-W '{}'", words.join(" ")),
            Value::Other => "-W ''".into(),
        };
        let _ =
            writeln!(text, "    {}) offer=({offer}) ;;", Vec::from_iter(flag.names()).join(" | "));
    }
    let names = Vec::from_iter(flags(manual).flat_map(Entry::names)).join(" ");
    let words = if runs_a_program(manual) { "-c -f" } else { "-f" };
    text + &format!(
        "    *) if [[ $word = -* ]]; then offer=(-W '{names}'); else offer=({words}); fi ;;\n    esac\n    \
         mapfile -t COMPREPLY < <(compgen \"${{offer[@]}}\" -- \"$word\")\n}}\n\
         complete -o filenames -F _skein_{function} {name}\n"
    )
}

pub fn zsh(manual: &Manual) -> String {
    let quoted = |text: &str| {
        let special = |it| if "[]:\\".contains(it) { vec!['\\', it] } else { vec![it] };
        text.chars().flat_map(special).collect::<String>().replace('\'', r"'\''")
    };
    let mut text = format!("#compdef {}\n\n_arguments -S \\\n", manual.0.name);
    for flag in flags(manual) {
        let mut action = match value(flag) {
            Value::File => "_files".into(),
            Value::Directory => "_files -/".into(),
            Value::OneOf(words) => format!("({})", words.join(" ")),
            Value::None | Value::Other => " ".into(),
        };
        let each = |it| format!(":{}:{}", quoted(it), std::mem::replace(&mut action, " ".into()));
        let values: String = flag.values().map(each).collect();
        for name in flag.names() {
            let _ = writeln!(text, "    '*{name}[{}]{values}' \\", quoted(flag.help));
        }
    }
    text + if runs_a_program(manual) {
        "    '*::program:_normal'\n"
    } else {
        "    '*:file:_files'\n"
    }
}

pub fn fish(manual: &Manual) -> String {
    let mut text = String::new();
    for flag in flags(manual) {
        let _ = write!(text, "complete -c {}", manual.0.name);
        for name in flag.names() {
            let kind = if name.starts_with("--") { 'l' } else { 'o' };
            let _ = write!(text, " -{kind} {}", name.trim_start_matches('-'));
        }
        let value = match value(flag) {
            Value::None => String::new(),
            Value::File | Value::Directory => " -r".into(),
            Value::OneOf(words) => format!(" -x -a '{}'", words.join(" ")),
            Value::Other => " -x".into(),
        };
        let help = flag.help.replace('\\', r"\\").replace('\'', r"\'");
        let _ = writeln!(text, "{value} -d '{help}'");
    }
    text
}
