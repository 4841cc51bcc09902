//! Files that the ranks of a communicator open together.

use std::fmt;
use std::io::SeekFrom;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use opal::buffer::Buffer;

use super::data::{sink, source};
use super::{Comm, Data, DataMut, Datatype, Element, Mpi, Request, Stable, StableMut, Status};
use crate::core::{CallName, CoreGuard};
use crate::info::Info;
use crate::io::Direction::{self, Read, Write};
use crate::io::{self, Access, Position, Whence};
use crate::request::RequestId;
use crate::{ErrorClass, Result};

/// How to open a [`File`]. All ranks must give the same options.
#[derive(Clone, Debug)]
#[must_use]
pub struct FileOptions {
    mode: io::Mode,
    hints: Info,
}

impl FileOptions {
    fn allowing(read: bool, write: bool) -> Self {
        Self { mode: io::Mode { read, write, ..Default::default() }, hints: Info::new() }
    }

    /// Opens the file for reading only.
    pub fn read() -> Self {
        Self::allowing(true, false)
    }

    /// Opens the file for writing only.
    pub fn write() -> Self {
        Self::allowing(false, true)
    }

    /// Opens the file for reading and writing.
    pub fn read_write() -> Self {
        Self::allowing(true, true)
    }

    /// Creates the file if it does not exist. An existing file keeps its contents.
    pub fn create(mut self) -> Self {
        self.mode.create = true;
        self
    }

    /// Creates the file, and fails if it exists.
    pub fn create_new(mut self) -> Self {
        self.mode.exclusive = true;
        self.create()
    }

    /// Starts both pointers at the end of the file.
    pub fn append(mut self) -> Self {
        self.mode.append = true;
        self
    }

    /// Deletes the file when it is closed, or when rank 0 drops it.
    pub fn delete_on_close(mut self) -> Self {
        self.mode.delete_on_close = true;
        self
    }

    /// Gives a hint, such as `cb_nodes`. An unknown key or an invalid value is ignored.
    pub fn hint(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.hints.set(key, value.to_string());
        self
    }

    /// Opens the file on every rank of `comm`, or on none.
    pub fn open<'mpi>(&self, comm: &Comm<'mpi>, path: impl AsRef<Path>) -> Result<File<'mpi>> {
        let name = path.as_ref().as_os_str().as_bytes();
        let file = comm.call_as(&"MPI_File_open", |core, comm| {
            io::File::open(core, comm, name, Ok(self.mode), &self.hints)
        })?;
        Ok(File { mpi: comm.mpi(), file, is_closed: false })
    }
}

impl From<u64> for Position {
    fn from(offset: u64) -> Self {
        Self::At(offset)
    }
}

fn access(direction: Direction, start: Position, memory: Buffer) -> Access {
    Access { direction, start, memory, conversion: None }
}

/// An open file. Offsets count the elements of its view, which at first are all its bytes.
///
/// ```
/// # ompi::run(|world| {
/// # let path = std::env::temp_dir().join(format!("ompi-file-{}", std::process::id()));
/// use ompi::{Datatype, FileOptions};
///
/// let mut file = FileOptions::read_write().create().delete_on_close().open(world, path)?;
/// // The ranks' numbers are interleaved in the file.
/// let strided = Datatype::<f64>::element().resized(world.size() as usize)?;
/// file.set_view(8 * u64::from(world.rank()), &strided)?;
/// file.write_all(0, &[1.0, 2.0, 3.0])?;
/// let mut got = [0.0; 3];
/// assert_eq!(file.read(1, &mut got)?.count::<f64>(), Some(2));
/// assert_eq!(got, [2.0, 3.0, 0.0]);
/// file.close()?;
/// # Ok(()) }).unwrap();
/// ```
///
/// Either every rank calls [`close`](Self::close), or none does. A drop waits for no other rank,
/// and ends the job if data could not be written.
pub struct File<'mpi> {
    mpi: &'mpi Mpi,
    file: io::File,
    is_closed: bool,
}

/// Each rank makes these calls independently. A write stores all its data or fails. A read stops at
/// the end of the file, and [`Status::count`] says how many elements it read.
impl<'mpi> File<'mpi> {
    /// Reads into `data`.
    pub fn read(
        &self,
        at: impl Into<Position>,
        data: &mut (impl DataMut + ?Sized),
    ) -> Result<Status> {
        let access = access(Read, at.into(), sink(data));
        self.mpi.call_as(&"MPI_File_read", |core| self.file.access(core, access)).map(Status)
    }

    /// Writes `data`.
    pub fn write(&self, at: impl Into<Position>, data: &(impl Data + ?Sized)) -> Result<()> {
        let access = access(Write, at.into(), source(data));
        self.mpi.call_as(&"MPI_File_write", |core| self.file.access(core, access)).map(drop)
    }

    /// Starts a [`read`](Self::read). Only the request's `wait` reports a failure of the disk.
    pub fn iread<B: StableMut>(
        &self,
        at: impl Into<Position>,
        data: B,
    ) -> Result<Request<'mpi, B>> {
        let at = at.into();
        Request::new(&"MPI_File_iread", self.mpi, data, |core, data| {
            self.file.start(core, access(Read, at, data))
        })
    }

    /// Starts a [`write`](Self::write). Only the request's `wait` reports a failure of the disk.
    pub fn iwrite<B: Stable>(&self, at: impl Into<Position>, data: B) -> Result<Request<'mpi, B>> {
        let at = at.into();
        Request::new(&"MPI_File_iwrite", self.mpi, data, |core, data| {
            self.file.start(core, access(Write, at, data))
        })
    }

    /// Returns the file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.mpi.call_as(&"MPI_File_get_size", |core| self.file.size(core))
    }

    /// Returns this rank's pointer, in elements of the view.
    pub fn position(&self) -> u64 {
        self.file.position().expect("no option makes a file sequential")
    }

    /// Returns the shared pointer, in elements of the view.
    pub fn shared_position(&self) -> u64 {
        let position = |core: &mut CoreGuard| self.file.shared_position(core);
        self.mpi.call_or_end_job(&"MPI_File_get_position_shared", position)
    }

    /// Moves this rank's pointer, in elements of the view.
    pub fn seek(&self, to: SeekFrom) -> Result<()> {
        let (offset, whence) = self.target(to)?;
        self.mpi.call_as(&"MPI_File_seek", |core| self.file.seek(core, offset, whence))
    }

    /// Whether accesses that overlap exclude each other.
    pub fn is_atomic(&self) -> bool {
        self.file.is_atomic()
    }

    fn target(&self, to: SeekFrom) -> Result<(i64, Whence)> {
        Ok(match to {
            SeekFrom::Start(offset) => (self.checked("the offset", offset)? as i64, Whence::Start),
            SeekFrom::Current(offset) => (offset, Whence::Current),
            SeekFrom::End(offset) => (offset, Whence::End),
        })
    }

    fn checked(&self, what: &str, value: u64) -> Result<u64> {
        if i64::try_from(value).is_err() {
            let why = format_args!("{what} is {value}, which lies outside any file");
            return Err(self.file.error(ErrorClass::Arg, why));
        }
        Ok(value)
    }
}

/// Every rank that opened the file makes these calls. A failure on one is the same error on all.
impl<'mpi> File<'mpi> {
    /// Shows this rank only the elements of `pattern`, repeated from byte `displacement` on, and
    /// sets both pointers to 0.
    pub fn set_view<T: Element>(&mut self, displacement: u64, pattern: &Datatype<T>) -> Result<()> {
        let view = self.checked("the displacement", displacement).and_then(|displacement| {
            Ok((Some(displacement), io::View::new(T::datatype(), &pattern.pattern)?))
        });
        self.mpi.call_as(&"MPI_File_set_view", |core| self.file.set_view(core, view))
    }

    /// Reads collectively, so that the ranks' small pieces can be merged into large ones. At
    /// [`Position::Shared`], the ranks' data follow each other in rank order.
    pub fn read_all(
        &self,
        at: impl Into<Position>,
        data: &mut (impl DataMut + ?Sized),
    ) -> Result<Status> {
        self.access_all(&"MPI_File_read_all", access(Read, at.into(), sink(data)))
    }

    /// Writes collectively, in the same way as [`read_all`](Self::read_all) reads.
    pub fn write_all(&self, at: impl Into<Position>, data: &(impl Data + ?Sized)) -> Result<()> {
        self.access_all(&"MPI_File_write_all", access(Write, at.into(), source(data))).map(drop)
    }

    /// Starts a [`read_all`](Self::read_all), which may not be at [`Position::Shared`].
    pub fn iread_all<B: StableMut>(
        &self,
        at: impl Into<Position>,
        data: B,
    ) -> Result<Request<'mpi, B>> {
        let at = at.into();
        Request::new(&"MPI_File_iread_all", self.mpi, data, |core, data| {
            self.start_all(core, access(Read, at, data))
        })
    }

    /// Starts a [`write_all`](Self::write_all), which may not be at [`Position::Shared`].
    pub fn iwrite_all<B: Stable>(
        &self,
        at: impl Into<Position>,
        data: B,
    ) -> Result<Request<'mpi, B>> {
        let at = at.into();
        Request::new(&"MPI_File_iwrite_all", self.mpi, data, |core, data| {
            self.start_all(core, access(Write, at, data))
        })
    }

    /// Moves the shared pointer, in elements of the view.
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        let to = self.target(to);
        self.mpi.call_as(&"MPI_File_seek_shared", |core| self.file.seek_shared(core, to))
    }

    /// Truncates or extends the file to `size` bytes.
    pub fn set_size(&self, size: u64) -> Result<()> {
        let size = self.checked("the size", size);
        self.mpi.call_as(&"MPI_File_set_size", |core| self.file.set_size(core, size))
    }

    /// Reserves room for the file's first `size` bytes, and extends it if need be.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        let size = self.checked("the size", size);
        self.mpi.call_as(&"MPI_File_preallocate", |core| self.file.preallocate(core, size))
    }

    /// Sets whether accesses that overlap exclude each other.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.mpi.call_as(&"MPI_File_set_atomicity", |core| self.file.set_atomic(core, atomic))
    }

    /// Puts every rank's completed writes on the device, where all ranks then see them.
    pub fn sync(&self) -> Result<()> {
        self.mpi.call_as(&"MPI_File_sync", |core| self.file.sync(core))
    }

    /// Closes the file, once every rank's reads and writes are complete.
    pub fn close(mut self) -> Result<()> {
        self.is_closed = true;
        self.mpi.call_as(&"MPI_File_close", |core| self.file.close(core))
    }

    fn access_all(&self, name: CallName, access: Access) -> Result<Status> {
        let is_ordered = access.start == Position::Shared;
        let form = if is_ordered { io::File::access_ordered } else { io::File::access_all };
        self.mpi.call_as(name, |core| form(&self.file, core, Ok(access))).map(Status)
    }

    fn start_all(&self, core: &mut CoreGuard, access: Access) -> Result<RequestId> {
        let why = "a non-blocking collective cannot use the shared pointer; use the blocking one";
        let access = match access.start {
            Position::Shared => Err(self.file.error(ErrorClass::UnsupportedOperation, why)),
            _ => Ok(access),
        };
        self.file.start_all(core, access)
    }
}

impl Drop for File<'_> {
    fn drop(&mut self) {
        // A collective close would hang a rank that leaves through `?`.
        if !self.is_closed
            && !self.mpi.is_forked()
            && let Err(error) = self.mpi.call_as(&"MPI_File_close", |core| self.file.abandon(core))
        {
            self.mpi.abort(1, format_args!("a file that was dropped has lost data: {error}"));
        }
    }
}

impl fmt::Debug for File<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("mode", &self.file.mode()).finish_non_exhaustive()
    }
}
