//! The `ompi_info` program: its command line, and its report as text or JSON.

mod facts;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::process::ExitCode;

use miniserde::{Serialize, json};
use opal::help::{Result, nearest};
use opal::mca::{Parameter, Settings};

use super::manual::{self, roff, shells};
use super::{exit_status, print};
use crate::cli::page::{Entry, Page};
use crate::error;
use crate::util::say;

pub const PAGE: Page = Page {
    name: "ompi_info",
    summary: "describe this installation of Skein MPI",
    usage: "[FLAGS]",
    about: "Lists the versions, the components, this host's devices, and every parameter with its\n\
            value, its source and its help.",
    flags: &[
        Entry::new("--param --params", "START", "only the parameters that start so, as in btl_tcp"),
        Entry::new("--json", "", "print JSON"),
        Entry::new("--mca --gmca", "NAME VALUE", "set a parameter first"),
        Entry::new("--man", "TOOL", "print a tool's manual page"),
        Entry::new("--completions", "SHELL TOOL", "print its completions for bash, zsh or fish"),
        Entry::new("--all -a", "", "accepted, with no effect"),
        Entry::new("--level -l", "N", "accepted, with no effect"),
        Entry::new("--version -V", "", "print the version"),
        Entry::HELP,
    ],
};

/// Help is wrapped at this column.
const WIDTH: usize = 100;

/// Runs `ompi_info` with this process's arguments.
pub fn main() -> ExitCode {
    exit_status(PAGE.name, run())
}

fn run() -> Result<ExitCode> {
    let mut words = super::words().peekable();
    let (mut starts, mut given, mut as_json) = (Vec::new(), Vec::new(), false);
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or_else(|| error!("{word} lacks a value; see --help"));
        match PAGE.flag(&word)? {
            None => return Err(error!("\"{word}\" is not a flag; try --param {word}")),
            Some("--param") => {
                // Open MPI takes a framework and a component, either of which may be "all".
                let parts = [value()?].into_iter().chain(words.next_if(|it| !it.starts_with('-')));
                starts.push(Vec::from_iter(parts.take_while(|part| part != "all")).join("_"));
            }
            Some("--json") => as_json = true,
            Some("--mca") => given.push((value()?, value()?)),
            Some("--man") => return Ok(print(generated("man", &value()?)?)),
            Some("--completions") => return Ok(print(generated(&value()?, &value()?)?)),
            Some("--all") => {}
            Some("--level") => drop(value()?),
            Some(query) => return Ok(PAGE.answer(query)),
        }
    }
    let settings = Settings::load_with(&given)?;
    settings.warnings().iter().for_each(|warning| say(PAGE.name, warning));
    let (parameters, is_whole) = (chosen(&starts)?, starts.is_empty());
    Ok(print(match as_json {
        true => json::to_string(&report(&settings, &parameters)) + "\n",
        false if is_whole => overview() + "\nParameters\n" + &listing(&settings, &parameters),
        false => listing(&settings, &parameters),
    }))
}

/// A tool's manual page, or its completions for a shell.
fn generated(form: &str, tool: &str) -> Result<String> {
    let all = manual::all();
    let manual = all.iter().find(|(page, _)| page.name == tool).ok_or_else(|| {
        let names = Vec::from_iter(all.iter().map(|(page, _)| page.name)).join(", ");
        error!("there is no tool \"{tool}\"; choose from {names}")
    })?;
    match form {
        "man" => Ok(roff::page(manual, &all)),
        "bash" => Ok(shells::bash(manual)),
        "zsh" => Ok(shells::zsh(manual)),
        "fish" => Ok(shells::fish(manual)),
        _ => {
            Err(error!("--completions: \"{form}\" is no shell that I know; give bash, zsh or fish"))
        }
    }
}

/// The parameters with a name that begins with one of `starts`, or all if `starts` is empty.
fn chosen(starts: &[String]) -> Result<Vec<&'static Parameter>> {
    let fits = |parameter: &Parameter, start: &str| {
        parameter.aliases.iter().chain([&parameter.name]).any(|name| name.starts_with(start))
    };
    let all = Parameter::all().iter();
    if let Some(start) = starts.iter().find(|start| !all.clone().any(|it| fits(it, start))) {
        let remedy = match nearest(start, all.map(|parameter| parameter.name)) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "ompi_info alone lists them".into(),
        };
        return Err(error!("--param: no parameter starts with \"{start}\"; {remedy}"));
    }
    Ok(all.filter(|it| starts.is_empty() || starts.iter().any(|start| fits(it, start))).collect())
}

fn overview() -> String {
    let mut text = String::from("Versions\n");
    for (_, title, value) in facts::versions() {
        let _ = writeln!(text, "  {title:<16} {value}");
    }
    text += "\nComponents\n";
    for (framework, job, components) in facts::components() {
        let _ = writeln!(text, "  {framework:<16} {} ({job})", components.join(", "));
    }
    text += "\nDevices\n";
    for facts::Device { name, transport, active, detail } in facts::devices() {
        let state = if active { "up" } else { "down" };
        let _ = writeln!(text, "  {name:<16} {transport}, {state}, {detail}");
    }
    text
}

fn listing(settings: &Settings, parameters: &[&Parameter]) -> String {
    let mut text = String::new();
    for parameter in parameters {
        let Parameter { name, kind, aliases, help, .. } = parameter;
        let (value, source) = (settings.text(parameter), settings.source(name));
        let _ = writeln!(text, "  {name} = {value:?} ({kind}; source: {source})");
        let aliases = (!aliases.is_empty()).then(|| format!("Also named {}.", aliases.join(", ")));
        let mut line = String::new();
        for word in help.split_whitespace().chain(aliases.iter().flat_map(|it| it.split(' '))) {
            if 6 + line.len() + word.len() > WIDTH {
                let _ = writeln!(text, "     {}", std::mem::take(&mut line));
            }
            let _ = write!(line, " {word}");
        }
        let _ = writeln!(text, "     {line}");
    }
    text
}

#[derive(Serialize)]
struct Report {
    version: u32,
    versions: BTreeMap<&'static str, String>,
    components: BTreeMap<&'static str, Vec<&'static str>>,
    devices: Vec<facts::Device>,
    parameters: Vec<Setting>,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    value: String,
    source: String,
    default: &'static str,
    kind: &'static str,
    aliases: Vec<&'static str>,
    help: &'static str,
}

fn report(settings: &Settings, parameters: &[&Parameter]) -> Report {
    let setting = |it: &&Parameter| {
        let (value, source) = (settings.text(it).into(), settings.source(it.name).to_string());
        let &&Parameter { name, default, kind, aliases, help, .. } = it;
        Setting { name, value, source, default, kind, aliases: aliases.into(), help }
    };
    Report {
        version: 1,
        versions: facts::versions().map(|(key, _, value)| (key, value)).into(),
        components: facts::components().map(|(name, _, all)| (name, all)).into(),
        devices: facts::devices(),
        parameters: parameters.iter().map(setting).collect(),
    }
}
