//! A reduction's function that reaches MPI through a thread-local ends the job.

use std::cell::Cell;
use std::process::Command;

thread_local!(static MPI: Cell<Option<&'static ompi::Mpi>> = const { Cell::new(None) });

#[test]
fn a_reduction_cannot_call_mpi() {
    if std::env::var_os("REENTER").is_some() {
        let mpi = Box::leak(Box::new(ompi::init().unwrap()));
        MPI.set(Some(mpi));
        let op = ompi::UserOp::ordered(|_, _| MPI.get().unwrap().world().rank());
        return MPI.get().unwrap().reduce_local(&1, &mut 2, op).unwrap();
    }
    let child =
        Command::new(std::env::current_exe().unwrap()).env("REENTER", "1").output().unwrap();
    assert_eq!(child.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&child.stderr).contains("a reduction's function called MPI"));
}
