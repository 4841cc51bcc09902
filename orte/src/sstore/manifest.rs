//! The keys of a job's metadata. A snapshot's manifest and the job's index have one form: the
//! job, then snapshots. Each manifest repeats the job, so that no file is needed by two snapshots.

use std::path::Path;

use opal::help::Result;

use super::lines::{self, Reader, Writer};
use super::{Description, GLOBAL_METADATA, Local, MANIFEST, Program, Snapshot};
use crate::error;
use crate::proto::name::{JobId, Name};

const LOCAL_FORMAT: &str = "opal_snapshot_%d.ckpt";

#[derive(Debug)]
pub struct Manifest {
    /// When the job first started, in nanoseconds since 1970.
    pub started: u128,
    pub description: Description,
    pub entries: Vec<Entry>,
}

/// One snapshot.
#[derive(Debug, Clone)]
pub struct Entry {
    pub seq: u64,
    pub begun: String,
    pub finished: String,
    pub locals: Vec<Local>,
}

impl Entry {
    /// Fails unless the entry has each of the job's ranks once, in order.
    pub fn require_ranks(&self, size: u32) -> Result<()> {
        let count = self.locals.len();
        if count != size as usize {
            return Err(error!("the snapshot has {count} ranks, and its job has {size}"));
        }
        match (0..).zip(&self.locals).find(|(rank, local)| local.name.rank != *rank) {
            Some((rank, _)) => Err(error!("the snapshot does not have rank {rank} exactly once")),
            None => Ok(()),
        }
    }

    pub fn into_snapshot(self, global: &Path, description: Description) -> Snapshot {
        let Self { seq, finished: timestamp, locals, .. } = self;
        Snapshot { seq, global: global.into(), timestamp, description, locals }
    }
}

impl Manifest {
    pub fn index(global: &Path) -> Result<Self> {
        lines::read(&global.join(GLOBAL_METADATA), parse)
    }

    /// The manifest in a sequence directory, and its one entry.
    pub fn of(sequence: &Path) -> Result<(Self, Entry)> {
        lines::read(&sequence.join(MANIFEST), |reader| {
            let mut manifest = parse(reader)?;
            match manifest.entries.pop() {
                Some(entry) if manifest.entries.is_empty() => Ok((manifest, entry)),
                _ => Err(error!("it does not describe exactly one snapshot")),
            }
        })
    }

    /// The text of a file with this job and the given snapshots.
    pub fn text(&self, entries: &[Entry]) -> Result<String> {
        let (mut out, job) = (Writer::new(), &self.description);
        out.put("Job", job.job);
        out.put("Started", self.started);
        job.am.iter().for_each(|am| out.put("AMCA", am));
        job.tune.iter().for_each(|tune| out.put("TUNE", tune));
        for (name, value) in &job.parameters {
            out.put("Parameter", name);
            out.put("Value", value);
        }
        job.flags.iter().for_each(|flag| out.put_bytes("Flag", flag));
        job.directory.iter().for_each(|path| out.put_bytes("Directory", path));
        for program in &job.programs {
            out.put("Program Ranks", program.count);
            out.put_bytes("Directory", &program.directory);
            program.path.iter().for_each(|path| out.put_bytes("Path", path));
            program.hosts.iter().for_each(|line| out.put("Host", line));
            program.argv.iter().for_each(|word| out.put_bytes("Argument", word));
            for (name, value) in &program.environment {
                out.put_bytes("Variable", name);
                out.put_bytes("Value", value);
            }
        }
        for entry in entries {
            out.put("Seq", entry.seq);
            out.put_literal("Local Snapshot Format Reference", LOCAL_FORMAT);
            out.put("Timestamp", &entry.begun);
            for local in &entry.locals {
                out.put("Process", local.name);
                out.put("OPAL CRS Component", &local.crs);
                out.put("Bytes", local.bytes);
                out.put_hex("Local Checksum", local.checksum);
            }
            out.put("Timestamp", &entry.finished);
            out.put("Finished Seq", entry.seq);
        }
        Ok(out.finish()?.0)
    }
}

fn parse(reader: &mut Reader) -> Result<Manifest> {
    let (job, started) = (reader.with("Job", job_id)?, reader.get("Started")?);
    let description = Description {
        job,
        am: reader.optional("AMCA", Reader::get)?,
        tune: reader.optional("TUNE", Reader::get)?,
        parameters: reader
            .each("Parameter", |reader, key| Ok((reader.get(key)?, reader.get("Value")?)))?,
        flags: reader.each("Flag", Reader::bytes)?,
        directory: reader.optional("Directory", Reader::bytes)?.map(Into::into),
        programs: reader.each("Program Ranks", program)?,
    };
    require_programs(&description)?;
    let entries: Vec<_> = reader.each("Seq", entry)?;
    entries.iter().try_for_each(|entry| entry.require_ranks(description.size()))?;
    Ok(Manifest { started, description, entries })
}

/// Fails unless there is something to restart.
pub fn require_programs(job: &Description) -> Result<()> {
    if job.size() == 0 || job.programs.iter().any(|program| program.argv.is_empty()) {
        return Err(error!("the job has no ranks, or a program without a name"));
    }
    Ok(())
}

fn program(reader: &mut Reader, key: &str) -> Result<Program> {
    Ok(Program {
        count: reader.get(key)?,
        directory: reader.bytes("Directory")?.into(),
        path: reader.optional("Path", Reader::bytes)?,
        hosts: reader.each("Host", Reader::get)?,
        argv: reader.each("Argument", Reader::bytes)?,
        environment: reader
            .each("Variable", |reader, key| Ok((reader.bytes(key)?, reader.bytes("Value")?)))?,
    })
}

fn entry(reader: &mut Reader, key: &str) -> Result<Entry> {
    let seq = reader.get(key)?;
    reader.literal("Local Snapshot Format Reference", LOCAL_FORMAT)?;
    let begun = reader.get("Timestamp")?;
    let locals = reader.each("Process", |reader, key| {
        Ok(Local {
            name: reader.with(key, name)?,
            crs: reader.get("OPAL CRS Component")?,
            bytes: reader.get("Bytes")?,
            checksum: reader.hex("Local Checksum")?,
        })
    })?;
    let finished = reader.get("Timestamp")?;
    reader.literal("Finished Seq", &format!("{seq}"))?;
    Ok(Entry { seq, begun, finished, locals })
}

fn job_id(text: &str) -> Option<JobId> {
    u64::from_str_radix(text, 16).ok().map(JobId)
}

pub fn name(text: &str) -> Option<Name> {
    let (job, rank) = text.split_once('.')?;
    Some(Name { job: job_id(job)?, rank: rank.parse().ok()? })
}
