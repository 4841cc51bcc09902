//! Puts, gets and accumulates on windows.

use ompi::rma::WIDEST_SWAP;
use ompi::win::{Change, OpIds, Operation, Section};
use opal::datatype::Primitive::{
    self, BF16, ComplexF16, ComplexF32, ComplexF64, F16, F32, F64, F128,
};
use opal::op::Op;

use crate::abi::handles::Handle;
use crate::prelude::*;

/// The rank, displacement, count and datatype of the target's elements.
type Target = (Peer, isize, usize, TypeId);

fn access(mpi: &mut Mpi, win: WinId, target: Target, operation: Operation) -> Result<OpIds> {
    let (rank, displacement, count, datatype) = target;
    let datatype = &committed(mpi.objects(), datatype, &"target_datatype")?.clone();
    win::access(mpi, win.into(), Section { rank, displacement, count, datatype }, operation)
}

/// Gives the program a request for the operation, if the call is one such as MPI_Rput.
fn publish(
    mpi: &mut Mpi,
    win: WinId,
    op_ids: OpIds,
    request: Option<Out<RequestId>>,
) -> Result<()> {
    if let Some(request) = request {
        request.set(win::request_for(mpi, win.into(), op_ids)?);
    }
    Ok(())
}

/// Whether the origin's and the target's elements are alike in memory. MPI_BYTE agrees with any
/// type.
fn agree(ours: Option<Primitive>, theirs: Option<Primitive>) -> bool {
    let plain = |primitive| match primitive {
        Some(Primitive::Long) => Some(Primitive::I64),
        Some(Primitive::ULong) => Some(Primitive::U64),
        other => other,
    };
    plain(ours) == plain(theirs) || [ours, theirs].contains(&Some(Primitive::Byte))
}

fn update(
    mpi: &mut Mpi,
    win: WinId,
    target: Target,
    (op, origin): (OpId, Data),
    old: Option<Buffer>,
) -> Result<OpIds> {
    let op = match *mpi.objects().ops.get(op)? {
        OpRecord::Predefined(Op::NoOp) if old.is_none() => {
            Err("MPI_NO_OP needs a call that fetches")
        }
        OpRecord::Predefined(op) => Ok(op),
        OpRecord::User { .. } => Err("a one-sided call takes only predefined operations"),
    };
    let (op, theirs) =
        (op.map_err(|why| Error::new(ErrorClass::Op, why))?, mpi.datatype(target.3)?);
    let operand = if op == Op::NoOp { Buffer::EMPTY } else { origin.buffer(mpi)? };
    if !operand.is_empty()
        && !agree(mpi.datatype(origin.type_id(mpi.abi)?)?.primitive(), theirs.primitive())
    {
        let why = "the origin's and the target's datatypes must be made of the same predefined one";
        return Err(Error::new(ErrorClass::Type, why));
    }
    let change = match target {
        // With no element to change, any operation will do.
        (Peer::Null, ..) | (_, _, 0, _) => Change::Read(Primitive::Byte),
        _ => Change::of(op, theirs)?,
    };
    access(mpi, win, target, Operation::Update { change, operand, old })
}

/// One element at `address`, which the program vouches for.
fn element(mpi: &Mpi, address: usize, name: Name, datatype: TypeId) -> Data {
    let base = Arg { raw: std::ptr::with_exposed_provenance_mut(address), name };
    let datatype = Arg { raw: datatype.to_raw(mpi.abi), name: &"datatype" };
    // SAFETY: the standard says that the argument is such an element.
    unsafe { Data::new(base, Arg { raw: 1, name }, datatype) }
}

pub fn put(
    mpi: &mut Mpi,
    origin_addr: Buffer,
    target_rank: Peer,
    target_disp: isize,
    target_count: usize,
    target_datatype: TypeId,
    win: WinId,
    request: Option<Out<RequestId>>,
) -> Result<()> {
    let target = (target_rank, target_disp, target_count, target_datatype);
    let op_ids = access(mpi, win, target, Operation::Put(origin_addr))?;
    publish(mpi, win, op_ids, request)
}

pub fn get(
    mpi: &mut Mpi,
    origin_addr: Buffer,
    target_rank: Peer,
    target_disp: isize,
    target_count: usize,
    target_datatype: TypeId,
    win: WinId,
    request: Option<Out<RequestId>>,
) -> Result<()> {
    let target = (target_rank, target_disp, target_count, target_datatype);
    let op_ids = access(mpi, win, target, Operation::Get(origin_addr))?;
    publish(mpi, win, op_ids, request)
}

pub fn accumulate(
    mpi: &mut Mpi,
    origin_addr: Data,
    target_rank: Peer,
    target_disp: isize,
    target_count: usize,
    target_datatype: TypeId,
    op: OpId,
    win: WinId,
    request: Option<Out<RequestId>>,
) -> Result<()> {
    let target = (target_rank, target_disp, target_count, target_datatype);
    let op_ids = update(mpi, win, target, (op, origin_addr), None)?;
    publish(mpi, win, op_ids, request)
}

pub fn get_accumulate(
    mpi: &mut Mpi,
    origin_addr: Data,
    result_addr: Buffer,
    target_rank: Peer,
    target_disp: isize,
    target_count: usize,
    target_datatype: TypeId,
    op: OpId,
    win: WinId,
    request: Option<Out<RequestId>>,
) -> Result<()> {
    let target = (target_rank, target_disp, target_count, target_datatype);
    let op_ids = update(mpi, win, target, (op, origin_addr), Some(result_addr))?;
    publish(mpi, win, op_ids, request)
}

pub fn fetch_and_op(
    mpi: &mut Mpi,
    origin_addr: usize,
    result_addr: usize,
    datatype: TypeId,
    target_rank: Peer,
    target_disp: isize,
    op: OpId,
    win: WinId,
) -> Result<()> {
    if target_rank == Peer::Null {
        return win::window(mpi, win.into()).map(drop);
    }
    let origin = element(mpi, origin_addr, &"origin_addr", datatype);
    let old = element(mpi, result_addr, &"result_addr", datatype).buffer(mpi)?;
    update(mpi, win, (target_rank, target_disp, 1, datatype), (op, origin), Some(old)).map(drop)
}

pub fn compare_and_swap(
    mpi: &mut Mpi,
    origin_addr: usize,
    compare_addr: usize,
    result_addr: usize,
    datatype: TypeId,
    target_rank: Peer,
    target_disp: isize,
    win: WinId,
) -> Result<()> {
    if target_rank == Peer::Null {
        return win::window(mpi, win.into()).map(drop);
    }
    let change = Change::compare_swap(mpi.datatype(datatype)?)?;
    if matches!(
        change.primitive(),
        F16 | BF16 | F32 | F64 | F128 | ComplexF16 | ComplexF32 | ComplexF64
    ) {
        let why = "`datatype` is floating-point; compare its bits as an integer of the same size";
        return Err(Error::new(ErrorClass::Type, why));
    }
    let width = change.primitive().size();
    let (buffer, mut both) =
        (|at, name| element(mpi, at, name, datatype).buffer(mpi), [0; 2 * WIDEST_SWAP]);
    buffer(compare_addr, &"compare_addr")?.read(0, &mut both[..width]);
    buffer(origin_addr, &"origin_addr")?.read(0, &mut both[width..2 * width]);
    let old = Some(buffer(result_addr, &"result_addr")?);
    // SAFETY: an operand is only read, and one this short is copied before the call returns.
    unsafe {
        Buffer::reading(&both[..2 * width], |operand| {
            let operation = Operation::Update { change, operand: operand.clone(), old };
            access(mpi, win, (target_rank, target_disp, 1, datatype), operation).map(drop)
        })
    }
}
