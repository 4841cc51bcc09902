//! Turns the catalogue into [`Settings`], and gives each field its strongest value.

use std::fmt::Write;

use super::catalog::{CATALOG, Settings};
use super::sources::{Assignment, Source, Sources, chosen};
use super::value::Value;
use crate::help::{Error, Result, nearest};

/// What the catalogue says of one parameter.
#[derive(Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name, which is also that of its field in [`Settings`].
    pub name: &'static str,
    /// Other names that set it.
    pub aliases: &'static [&'static str],
    /// Its type, in a word.
    pub kind: &'static str,
    /// Its default as a user would write it; empty if it is unset.
    pub default: &'static str,
    /// What it does, in Markdown.
    pub help: &'static str,
}

impl Parameter {
    /// Every parameter.
    pub fn all() -> &'static [Parameter] {
        CATALOG
    }

    /// The parameter that has this name or alias.
    pub fn named(name: &str) -> Option<&'static Parameter> {
        CATALOG.iter().find(|parameter| parameter.names().any(|known| known == name))
    }

    /// Whether ranks act on it as they start. The rest are the launcher's, or name other sources.
    #[doc(hidden)]
    pub fn is_for_ranks(&self) -> bool {
        let framework = self.name.split('_').next().unwrap_or_default();
        !LAUNCHER_FRAMEWORKS.contains(&framework) || self.name == "orte_pmi2"
    }

    /// Gives the parameter this value in the settings that this process loads from now on.
    #[doc(hidden)]
    pub fn choose(&self, value: &str) -> Result<()> {
        let mut alone = Sources::default();
        alone.assign(self.name, value, Source::Api);
        Settings::from_sources(alone)?;
        chosen().insert(self.name, value.into());
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.aliases.iter().copied().chain([self.name])
    }
}

const LAUNCHER_FRAMEWORKS: &[&str] = &[
    "errmgr", "ft", "hwloc", "iof", "mca", "odls", "oob", "orte", "plm", "ras", "rmaps", "snapc",
    "sstore",
];

macro_rules! catalog {
    ($($(#[doc = $help:literal])+ $name:ident $(| $alias:ident)*: $type:ty = $default:literal;)+) => {
        /// The value of every parameter.
        #[derive(Debug, Clone)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $name: $type,)+
            pub(super) sources: super::sources::Sources,
        }

        pub(super) const CATALOG: &[super::Parameter] = &[$(super::Parameter {
            name: stringify!($name),
            aliases: &[$(stringify!($alias)),*],
            kind: <$type as super::value::Value>::KIND,
            default: $default,
            help: concat!($($help),+).trim_ascii(),
        }),+];

        impl Settings {
            pub(super) fn from_sources(sources: super::sources::Sources) -> crate::help::Result<Self> {
                Ok(Self {
                    $($name: super::settings::resolve(&sources, stringify!($name), $default)?,)+
                    sources,
                })
            }
        }
    };
}
pub(super) use catalog;

pub(super) fn resolve<T: Value>(sources: &Sources, name: &str, default: &str) -> Result<T> {
    // An empty value brings back the default.
    let (text, source) = match sources.strongest(name).filter(|found| !found.value.is_empty()) {
        Some(assignment) => (assignment.value.as_str(), &assignment.source),
        None => (default, &Source::Default),
    };
    T::parse(text).map_err(|remedy| {
        Error::new(format_args!("{name} cannot be \"{text:.60}\": {remedy}")).at(source)
    })
}

impl Default for Settings {
    /// The built-in defaults, whatever files and the environment say.
    fn default() -> Self {
        Self::from_sources(Sources::default()).expect("the catalogue's defaults are valid")
    }
}

impl Settings {
    /// Reads the parameter files and the environment.
    pub fn load() -> Result<Self> {
        Self::load_with(&[])
    }

    /// Reads the parameter files and the environment, and lets the names and values of a command
    /// line's `--mca` flags outrank them.
    pub fn load_with(command_line: &[(String, String)]) -> Result<Self> {
        Self::from_sources(Sources::gather(command_line)?)
    }

    /// Where the parameter `name` got its value.
    pub fn source(&self, name: &str) -> Source {
        self.sources.strongest(name).map_or(Source::Default, |found| found.source.clone())
    }

    /// The value that is given for a name, which need not be in the catalogue.
    #[doc(hidden)]
    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.sources.strongest(name)?.value.as_str()).filter(|value| !value.is_empty())
    }

    /// A parameter's value as it was written.
    #[doc(hidden)]
    pub fn text(&self, parameter: &Parameter) -> &str {
        self.given(parameter.name).unwrap_or(parameter.default)
    }

    /// The value of a boolean, an integer or a size, if it is set.
    #[doc(hidden)]
    pub fn number(&self, parameter: &Parameter) -> Option<i128> {
        let text = self.text(parameter);
        match parameter.kind {
            bool::KIND => bool::parse(text).ok().map(i128::from),
            _ => super::integer(text).map(i128::from).or(i32::parse(text).ok().map(i128::from)),
        }
    }

    /// Whether the override file sets a parameter, so that nothing else can.
    #[doc(hidden)]
    pub fn fixes(&self, parameter: &Parameter) -> bool {
        let overrides = &self.sources.assignments[..self.sources.overrides];
        overrides.iter().any(|fixed| fixed.name == parameter.name)
    }

    /// Settings that have no effect although their author surely meant them to: misspelt names,
    /// and attempts to change what the override file fixes.
    pub fn warnings(&self) -> Vec<String> {
        let (overrides, others) = self.sources.assignments.split_at(self.sources.overrides);
        let overridden = overrides.iter().filter_map(|fixed| {
            let Assignment { name, value, source } =
                others.iter().find(|a| a.name == fixed.name)?;
            (fixed.value != *value)
                .then(|| format!("{source}: {name} is ignored, because {} fixes it", fixed.source))
        });
        let misspelt =
            self.sources.assignments.iter().filter_map(|Assignment { name, source, .. }| {
                let meant = near_miss(name)?;
                Some(format!(
                    "{source}: {name} is not a parameter and is ignored; did you mean {meant}?"
                ))
            });
        overridden.chain(misspelt).collect()
    }

    /// The lines that `mpi_show_mca_params` asks for.
    #[doc(hidden)]
    pub fn shown(&self) -> String {
        let wanted = self.mpi_show_mca_params;
        let mut lines = String::new();
        for Parameter { name, default, .. } in CATALOG {
            let source = self.source(name);
            let show = match source {
                Source::Default => wanted.defaults,
                Source::File(..) => wanted.files,
                Source::Api => wanted.api,
                Source::CommandLine | Source::Environment(_) => wanted.environment,
            };
            if show {
                let value = self.sources.strongest(name).map_or(*default, |found| &found.value);
                let _ = writeln!(lines, "{name}={value} ({source})");
            }
        }
        lines
    }

    /// The `NAME[=VALUE]` entries that tune files and `mca_base_env_list` give, weakest first.
    #[doc(hidden)]
    pub fn exports(&self) -> impl Iterator<Item = &str> {
        let delimiter = self.mca_base_env_list_delimiter.as_str();
        let listed = self.mca_base_env_list.iter().flat_map(move |list| list.split(delimiter));
        self.sources.exports.iter().map(String::as_str).chain(listed).filter(|e| !e.is_empty())
    }

    /// The variables that give these settings to a child process in any working directory.
    #[doc(hidden)]
    pub fn variables(&self) -> impl Iterator<Item = (String, &str)> {
        let given = self.sources.assignments.iter().rev();
        given
            .filter(|assignment| assignment.source == Source::CommandLine)
            .map(|assignment| (&assignment.name, &assignment.value))
            .chain(self.sources.restated.iter().map(|(name, files)| (name, files)))
            .map(|(name, value)| (format!("OMPI_MCA_{name}"), value.as_str()))
    }

    /// The `--mca` flags that give a process on another host these settings. Values from parameter
    /// files are left out, since that host has its own files. The parameters in `fixed` get our
    /// values whatever their source.
    #[doc(hidden)]
    pub fn for_other_hosts(&self, fixed: &[&str]) -> Vec<(String, String)> {
        let given = self.sources.assignments.iter().rev();
        let given = given.filter(|assignment| !matches!(assignment.source, Source::File(..)));
        let ours = |&name: &&str| {
            (name.into(), self.sources.strongest(name).map_or(String::new(), |a| a.value.clone()))
        };
        given
            .map(|assignment| (assignment.name.clone(), assignment.value.clone()))
            .chain(self.sources.restated.iter().cloned())
            .chain(fixed.iter().map(ours))
            .collect()
    }

    pub(crate) fn verbosity(&self) -> u32 {
        let verbose = CATALOG.iter().filter(|parameter| parameter.name.ends_with("_verbose"));
        verbose.filter_map(|p| resolve(&self.sources, p.name, p.default).ok()).max().unwrap_or(0)
    }
}

/// Open MPI's frameworks. Their names differ by only a letter or two (`mtl`, `btl`), so one of them
/// at the start of a name is never taken for a misspelling of another.
const FRAMEWORKS: &[&str] = &[
    "bml", "btl", "coll", "dpm", "ess", "fs", "gds", "hwloc", "io", "iof", "mca", "mpi", "mtl",
    "odls", "ompi", "oob", "op", "opal", "orte", "osc", "plm", "pml", "pmix", "prte", "ptl", "ras",
    "rmaps", "rml", "spml",
];

/// The parameter that an unknown name probably misspells.
fn near_miss(name: &str) -> Option<&'static str> {
    if Parameter::named(name).is_some() {
        return None;
    }
    let framework = name.split('_').next().filter(|first| FRAMEWORKS.contains(first));
    let candidates = CATALOG.iter().flat_map(Parameter::names);
    nearest(name, candidates.filter(|ours| framework.is_none_or(|first| ours.starts_with(first))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_are_valid() {
        let settings = Settings::default();
        assert!(settings.btl.allows("sm"));
        assert_eq!(settings.mpi_yield_when_idle, None);
    }

    #[test]
    fn other_components_are_not_near_misses() {
        assert_eq!(near_miss("btl_sm_eagre_limit"), Some("btl_sm_eager_limit"));
        assert_eq!(near_miss("blt"), Some("btl"));
        for name in ["mtl", "pml", "pml_base_verbose", "btl_ofi_eager_limit", "coll_hcoll_enable"] {
            assert_eq!(near_miss(name), None, "{name}");
        }
    }
}
