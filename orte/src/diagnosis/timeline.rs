//! The file of `--timeline`: the ranks' calls in the Trace Event format, which Perfetto opens.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use miniserde::json;
use opal::help::Result;

use crate::error;
use crate::proto::note::Span;

pub struct Timeline {
    path: PathBuf,
    /// The first error ends the writing.
    file: io::Result<BufWriter<File>>,
    /// Times count from here, in nanoseconds since 1970.
    origin: u64,
    /// The processes whose names have been written.
    titled: BTreeSet<u32>,
}

impl Timeline {
    pub fn create(path: &Path) -> Result<Self> {
        let begin = |file| {
            let mut file = BufWriter::new(file);
            let head =
                r#"{"otherData":{"format":"Skein MPI timeline","version":1},"traceEvents":["#;
            file.write_all(head.as_bytes()).map(|()| file)
        };
        let file = File::create(path).and_then(begin).map_err(|error| {
            error!("--timeline {}: {error}; name a file that can be written", path.display())
        })?;
        let origin = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Ok(Self { path: path.into(), file: Ok(file), origin, titled: BTreeSet::new() })
    }

    /// Adds calls of the process with this number and title.
    pub fn add(&mut self, process: u32, title: &str, names: &[String], spans: &[Span]) {
        let Ok(file) = &mut self.file else { return };
        let mut write = || {
            let comma = if self.titled.is_empty() { "" } else { "," };
            if self.titled.insert(process) {
                let title = json::to_string(title);
                writeln!(file, "{comma}")?;
                write!(file, r#"{{"ph":"M","name":"process_name","pid":{process},"#)?;
                write!(file, "\"args\":{{\"name\":{title}}}}}")?;
            }
            let names = Vec::from_iter(names.iter().map(json::to_string));
            for &Span { call, thread, start, length, bytes } in spans {
                let Some(name) = names.get(call as usize) else { continue };
                let [start, length] =
                    [start.saturating_sub(self.origin), length].map(|time| time as f64 / 1e3);
                writeln!(file, ",")?;
                write!(file, r#"{{"ph":"X","name":{name},"pid":{process},"tid":{thread},"#)?;
                write!(file, r#""ts":{start:.3},"dur":{length:.3},"args":{{"bytes":{bytes}}}}}"#)?;
            }
            Ok(())
        };
        if let Err(error) = write() {
            self.file = Err(error);
        }
    }

    /// Ends the file, and gives the line that tells the user of it.
    pub fn finish(self) -> Result<String> {
        let path = self.path.display();
        match self.file.and_then(|mut file| file.write_all(b"\n]}\n").and_then(|()| file.flush())) {
            Ok(()) => Ok(format!("the timeline is in {path}; open it in Perfetto")),
            Err(error) => Err(error!("the timeline in {path} is incomplete: {error}")),
        }
    }
}
