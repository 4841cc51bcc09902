//! Turns functions into tests, and says when a test may be skipped.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Error, Result, anyhow};
use libtest_mimic::{Completion, Trial};

#[derive(Debug)]
struct Skip(String);

impl Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// The error that skips a test which this machine cannot run, such as one for two CPUs.
pub fn skip(reason: impl Display) -> Error {
    Skip(reason.to_string()).into()
}

/// The error for a missing outside program or privilege: a skip, but a failure with `CI=true`.
pub fn missing(what: impl Display) -> Error {
    if std::env::var("CI").is_ok_and(|value| value == "true") {
        anyhow!("needs {what}; with CI=true that is not a reason to skip")
    } else {
        skip(format_args!("needs {what}"))
    }
}

/// Adds the test's time to the file that `SKEIN_TEST_TIMES` names.
fn timed(name: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let (started, outcome) = (Instant::now(), body());
    if let Some(path) = std::env::var_os("SKEIN_TEST_TIMES") {
        let line = format!("{:.2} {name}\n", started.elapsed().as_secs_f64());
        File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())?;
    }
    outcome
}

/// A test that passes if `body` returns `Ok`, and is skipped if it returns [`skip`]'s error.
pub fn trial(name: impl Into<String>, body: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    let name = name.into();
    Trial::ignorable_test(name.clone(), move || match timed(&name, body) {
        Ok(()) => Ok(Completion::Completed),
        Err(error) => match error.downcast_ref::<Skip>() {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => Err(format!("{error:#}").into()),
        },
    })
}

/// A list of tests, one for each `fn() -> Result<()>` given, named `module::function`.
#[macro_export]
macro_rules! trials {
    ($($function:ident),* $(,)?) => {{
        let module = module_path!().trim_start_matches("suite::");
        vec![$($crate::trial(format!("{module}::{}", stringify!($function)), $function)),*]
    }};
}
