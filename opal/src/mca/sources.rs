//! Where values come from, and which source is the stronger. Knows no parameter's type.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CStr, OsStr};
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use super::file::{self, Entry};
use super::settings::Parameter;
use super::value::{Components, Value};
use crate::help::{Error, Result, read_text};
use crate::sys::lock;

/// The variable in which `mpirun` tells its ranks where it is installed.
pub const PREFIX_VARIABLE: &str = "SKEIN_PREFIX";

/// The parameter file that turns snapshots on. It is built in, but a file of this name is stronger.
const ENABLE_CR: &str = "ft-enable-cr";

/// MPICH's and Intel MPI's variables that set a parameter of ours, strongest first.
const HYDRA_VARIABLES: &[(&str, &str)] = &[
    ("HYDRA_IFACE", "btl_tcp_if_include"),
    ("I_MPI_HYDRA_IFACE", "btl_tcp_if_include"),
    ("MPIEXEC_PORT_RANGE", "btl_tcp_ports"),
    ("MPICH_PORT_RANGE", "btl_tcp_ports"),
    ("MPIEXEC_PORTRANGE", "btl_tcp_ports"),
    ("MPICH_PORTRANGE", "btl_tcp_ports"),
    ("MPIR_CVAR_PORT_RANGE", "btl_tcp_ports"),
    ("MPIR_CVAR_CH3_PORT_RANGE", "btl_tcp_ports"),
    ("I_MPI_PORT_RANGE", "btl_tcp_ports"),
];

/// The projects whose parameter files are read, strongest first.
const PROJECTS: [&str; 3] = ["openmpi", "prte", "pmix"];

/// Where a parameter's value came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Nothing set it.
    Default,
    /// `mpirun`'s command line.
    CommandLine,
    /// The program itself, through the tool interface.
    Api,
    /// The environment variable of this name.
    Environment(String),
    /// A line of a file.
    File(PathBuf, usize),
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::CommandLine => f.write_str("--mca"),
            Self::Api => f.write_str("MPI_T_cvar_write"),
            Self::Environment(variable) => f.write_str(variable),
            Self::File(path, line) => write!(f, "{}:{line}", path.display()),
        }
    }
}

/// One source's value for one name.
#[derive(Debug, Clone)]
pub(super) struct Assignment {
    pub name: String,
    pub value: String,
    pub source: Source,
}

/// The values that the program has chosen, by name.
pub(super) fn chosen() -> MutexGuard<'static, BTreeMap<&'static str, String>> {
    static CHOSEN: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());
    lock(&CHOSEN)
}

#[derive(Debug, Clone, Default)]
pub(super) struct Sources {
    /// Every value that a source gives, strongest first.
    pub assignments: Vec<Assignment>,
    /// How many of the first assignments come from the override file.
    pub overrides: usize,
    /// The `-x` entries of files, weakest first.
    pub exports: Vec<String>,
    /// The parameters that a child process must be given in another form: lists of files with
    /// absolute paths, and MPICH's variables under our names.
    pub restated: Vec<(String, String)>,
}

impl Sources {
    /// Reads every source, from the strongest down, since a source may name weaker ones.
    pub fn gather(command_line: &[(String, String)]) -> Result<Self> {
        let mut sources = Self::default();
        let prefix = env::var_os(PREFIX_VARIABLE).map(PathBuf::from).or_else(installed_prefix);
        let installed = |name: &str| Some(prefix.as_ref()?.join(name));

        sources.read_if_present(installed("etc/openmpi-mca-params-override.conf"))?;
        sources.overrides = sources.assignments.len();
        for (name, value) in chosen().iter() {
            sources.assign(name, value, Source::Api);
        }
        for (name, value) in command_line.iter().rev() {
            sources.assign(name, value, Source::CommandLine);
        }
        sources.read_environment();

        let directories = sources.search_path(installed("share/openmpi/amca-param-sets"));
        sources.read_listed("mca_base_envar_file_prefix", ",", &directories)?;
        sources.read_listed("mca_base_param_file_prefix", ":", &directories)?;

        match sources.strongest("mca_base_param_files").map(|found| found.value.clone()) {
            Some(list) if list == "none" => {}
            Some(list) => {
                let paths = list.split(',').filter_map(|path| std::path::absolute(path).ok());
                let mut located = Vec::new();
                for path in paths {
                    located.push(path.to_string_lossy().into_owned());
                    sources.read_if_present(Some(path))?;
                }
                sources.restated.push(("mca_base_param_files".into(), located.join(",")));
            }
            None => {
                let home = env::var_os("HOME").map(PathBuf::from);
                let own = |name| Some(home.as_ref()?.join(format!(".{name}/mca-params.conf")));
                let shared = |name| installed(&format!("etc/{name}-mca-params.conf"));
                let mut paths = PROJECTS.map(own).into_iter().chain(PROJECTS.map(shared));
                paths.try_for_each(|path| sources.read_if_present(path))?;
            }
        }
        sources.ignore_btl_list_of_other_pml();
        Ok(sources)
    }

    /// Under `pml ucx` or `cm`, or an MTL, Open MPI's messages pass through no BTL, so job scripts
    /// turn the BTLs off. Such a `btl` list must not take our transports away, and is ignored. A
    /// list that asks for `tcp` or `openib` still applies.
    fn ignore_btl_list_of_other_pml(&mut self) {
        let list = |found: &Assignment| Components::parse(&found.value).ok();
        let bypasses = |name, usual| {
            self.strongest(name).filter(|it| list(it).is_some_and(|list| !list.allows(usual)))
        };
        let bypass = match self.strongest("pml") {
            Some(_) => bypasses("pml", "ob1"),
            None => bypasses("mtl", "any"),
        };
        let (Some(pml), Some(btl)) = (bypass, self.strongest("btl")) else { return };
        let is_from_file = |found: &Assignment| matches!(found.source, Source::File(..));
        let is_irrelevant = list(btl)
            .is_some_and(|btl| !btl.demands("tcp") && !btl.demands("openib"))
            && (is_from_file(btl) || !is_from_file(pml));
        if is_irrelevant
            && self.assignments[..self.overrides].iter().all(|fixed| fixed.name != "btl")
        {
            let default = Assignment { value: String::new(), ..btl.clone() };
            self.assignments.insert(self.overrides, default);
        }
    }

    /// The assignment that decides a parameter.
    pub fn strongest(&self, name: &str) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.name == name)
    }

    pub fn assign(&mut self, name: &str, value: &str, source: Source) {
        let name = Parameter::named(name).map_or(name, |parameter| parameter.name).into();
        self.assignments.push(Assignment { name, value: value.trim().into(), source });
    }

    fn read_environment(&mut self) {
        let variables: Vec<_> = env::vars_os().collect();
        for prefix in ["OMPI_MCA_", "PRTE_MCA_", "PMIX_MCA_"] {
            for (variable, value) in &variables {
                let Some(variable) = variable.to_str() else { continue };
                if let Some(name) = variable.strip_prefix(prefix) {
                    let source = Source::Environment(variable.into());
                    self.assign(name, &value.to_string_lossy(), source);
                }
            }
        }
        for &(variable, name) in HYDRA_VARIABLES {
            if self.strongest(name).is_none()
                && let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty())
            {
                self.assign(name, &value, Source::Environment(variable.into()));
                self.restated.push((name.into(), value));
            }
        }
    }

    fn search_path(&self, installed: Option<PathBuf>) -> Vec<PathBuf> {
        let listed = |name| Some(env::split_paths(&self.strongest(name)?.value).collect());
        let forced: Vec<PathBuf> = listed("mca_base_param_file_path_force").unwrap_or_default();
        let usual = listed("mca_base_param_file_path")
            .unwrap_or_else(|| installed.into_iter().chain([".".into()]).collect());
        [forced, usual].concat()
    }

    /// Reads the files that the parameter `name` lists, each of which must exist.
    fn read_listed(&mut self, name: &str, separator: &str, directories: &[PathBuf]) -> Result<()> {
        let Some(list) = self.strongest(name).map(|found| found.value.clone()) else {
            return Ok(());
        };
        let mut located = Vec::new();
        for file in list.split(separator).filter(|file| !file.is_empty()) {
            let found = directories.iter().map(|dir| dir.join(file)).find(|path| path.exists());
            if found.is_none() && file == ENABLE_CR {
                self.assign("ft_cr_enabled", "true", Source::File(file.into(), 1));
                located.push(file.into());
                continue;
            }
            let Some(path) = found.and_then(|path| std::path::absolute(path).ok()) else {
                let searched: Vec<_> = directories.iter().map(|d| d.to_string_lossy()).collect();
                return Err(Error::new(format_args!(
                    "there is no parameter file \"{file}\" in {}; check its name or give its path",
                    searched.join(" or ")
                )));
            };
            self.read(&path)?;
            located.push(path.to_string_lossy().into_owned());
        }
        self.restated.push((name.into(), located.join(separator)));
        Ok(())
    }

    fn read_if_present(&mut self, path: Option<PathBuf>) -> Result<()> {
        path.filter(|path| path.exists()).map_or(Ok(()), |path| self.read(&path))
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        // Within a file the last entry wins.
        let entries = file::parse(&read_text(path)?, &path.to_string_lossy())?;
        for (line, entry) in entries.into_iter().rev() {
            match entry {
                Entry::Parameter { name, value } => {
                    self.assign(&name, &value, Source::File(path.into(), line));
                }
                Entry::Export(variable) => self.exports.insert(0, variable),
            }
        }
        Ok(())
    }
}

/// The top of the installed tree: the parent of the `bin` or `lib` directory that holds this code.
pub fn installed_prefix() -> Option<PathBuf> {
    let file = shared_library().or_else(|| env::current_exe().ok())?;
    let directory = file.parent()?;
    let installed = matches!(directory.file_name()?.to_str()?, "bin" | "lib");
    directory.parent().filter(|_| installed).map(Path::to_path_buf)
}

/// The shared library that this code is part of, unless it is part of the program itself.
fn shared_library() -> Option<PathBuf> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it succeeds, and the name it gives is a C string that
    // lives as long as this code stays loaded.
    let name = unsafe {
        if libc::dladdr(shared_library as *const libc::c_void, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname.as_ref()?)
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    path.file_name()?.to_str()?.contains(".so").then(|| path.canonicalize().ok())?
}
