//! Atomics.

use std::ffi::c_int;

use barewire::fabric::{Atomic, AtomicOp, Datatype, RemoteAddress};
use libc::{EINVAL, EMSGSIZE, EOPNOTSUPP};

use super::{Unused, memory, null, submit};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::domain::{Action, TxRequest};
use crate::objects::{Ep, Object};
use crate::status::{Errno, Result, Status, guard, only};

pub const OPERATIONS: &fi_ops_atomic = table!(fi_ops_atomic {
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid: valid::<0>,
    readwritevalid: valid::<FI_FETCH_ATOMIC>,
    compwritevalid: valid::<FI_COMPARE_ATOMIC>,
});

/// The type and the operation, if a call of `family` supports them. That is `FI_FETCH_ATOMIC`,
/// `FI_COMPARE_ATOMIC` or neither.
fn decode(family: u64, datatype: c_int, op: c_int) -> Result<(Datatype, AtomicOp)> {
    use {AtomicOp::*, Datatype::*};
    #[rustfmt::skip]
    const TYPES: [(c_int, Datatype); 12] = [
        (FI_INT8, I8), (FI_UINT8, U8), (FI_INT16, I16), (FI_UINT16, U16), (FI_INT32, I32), (FI_UINT32, U32),
        (FI_INT64, I64), (FI_UINT64, U64), (FI_INT128, I128), (FI_UINT128, U128), (FI_FLOAT, F32), (FI_DOUBLE, F64),
    ];
    #[rustfmt::skip]
    const OPS: [(c_int, AtomicOp); 19] = [
        (FI_MIN, Min), (FI_MAX, Max), (FI_SUM, Sum), (FI_PROD, Product), (FI_LOR, LogicalOr),
        (FI_LAND, LogicalAnd), (FI_BOR, BitOr), (FI_BAND, BitAnd), (FI_LXOR, LogicalXor), (FI_BXOR, BitXor),
        (FI_ATOMIC_READ, Read), (FI_ATOMIC_WRITE, Write), (FI_CSWAP, SwapIfEqual), (FI_CSWAP_NE, SwapIfNotEqual),
        (FI_CSWAP_LE, SwapIfLessOrEqual), (FI_CSWAP_LT, SwapIfLess), (FI_CSWAP_GE, SwapIfGreaterOrEqual),
        (FI_CSWAP_GT, SwapIfGreater), (FI_MSWAP, MaskedSwap),
    ];
    let found = TYPES.iter().find(|it| it.0 == datatype).zip(OPS.iter().find(|it| it.0 == op));
    let fits = |&(datatype, op): &(Datatype, AtomicOp)| {
        datatype.supports(op)
            && op.compares() == (family == FI_COMPARE_ATOMIC)
            && (op != Read || family == FI_FETCH_ATOMIC)
    };
    found.map(|(datatype, op)| (datatype.1, op.1)).filter(fits).ok_or(Errno(EOPNOTSUPP))
}

pub extern "C" fn query(
    _domain: usize,
    datatype: c_int,
    op: c_int,
    out: Out<fi_atomic_attr>,
    flags: u64,
) -> Status {
    guard(|| {
        require!(flags & FI_TAGGED == 0, EOPNOTSUPP, "atomics cannot go to tagged receives");
        only(
            flags,
            if flags & FI_FETCH_ATOMIC != 0 { FI_FETCH_ATOMIC } else { FI_COMPARE_ATOMIC },
        )?;
        let size = decode(flags, datatype, op)?.0.size();
        out.map(|it| it.write(fi_atomic_attr { count: Atomic::MOST_BYTES / size, size }));
        Ok(())
    })
}

extern "C" fn valid<const FAMILY: u64>(
    _ep: usize,
    datatype: c_int,
    op: c_int,
    count: Out<usize>,
) -> Status {
    guard(|| {
        given(count)?.write(Atomic::MOST_BYTES / decode(FAMILY, datatype, op)?.0.size());
        Ok(())
    })
}

/// A list of runs of elements, and how many runs it has.
type List = (*const fi_ioc, usize);

/// The arguments of any of the calls.
#[derive(Default)]
struct Call {
    to: fi_addr_t,
    at: RemoteAddress,
    datatype: c_int,
    op: c_int,
    data: u64,
    context: Option<Context>,
    flags: u64,
}

impl Call {
    fn new(
        ep: &Ep,
        to: fi_addr_t,
        offset: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Context,
    ) -> Self {
        Self {
            to,
            at: RemoteAddress { key, offset },
            datatype,
            op,
            data: 0,
            context: Some(context),
            flags: ep.transmit_flags(),
        }
    }

    /// # Safety
    ///
    /// Each list is one, and the runs of `result` are the operation's until it completes.
    unsafe fn start(
        self,
        ep: &Ep,
        operands: List,
        compare: Option<List>,
        result: Option<List>,
    ) -> Status {
        let Self { to, at, datatype, op, data, context, flags } = self;
        // SAFETY: the caller's promise.
        guard(|| unsafe {
            let family = compare.map(|_| FI_COMPARE_ATOMIC).or(result.map(|_| FI_FETCH_ATOMIC));
            let (datatype, op) = decode(family.unwrap_or(0), datatype, op)?;
            let runs = |list: Option<List>| -> Result<(Vec<iovec>, usize)> {
                let run = |it: &fi_ioc| iovec {
                    iov_base: it.addr,
                    iov_len: it.count.saturating_mul(datatype.size()),
                };
                let runs: Vec<_> =
                    list.map_or(Ok(&[][..]), |it| c::array(it.0, it.1))?.iter().map(run).collect();
                let len = runs.iter().fold(0, |sum, it| it.iov_len.saturating_add(sum));
                Ok((runs, len))
            };
            let (results, room) = runs(result)?;
            // A read has no operands, and its result says how many elements it is of.
            let (operands, len) =
                if op == AtomicOp::Read { (Vec::new(), room) } else { runs(Some(operands))? };
            let (compare, compared) = runs(compare)?;
            require!(
                len <= Atomic::MOST_BYTES,
                EMSGSIZE,
                "an atomic has at most {} bytes",
                Atomic::MOST_BYTES
            );
            require!(
                !op.compares() || compared == len,
                EINVAL,
                "each operand needs a value to compare with"
            );
            let mut values = Vec::new();
            for run in operands.iter().chain(&compare) {
                values.extend(c::array(run.iov_base, run.iov_len)?);
            }
            values.resize(len + compared, 0);
            let action = Action::Atomic {
                at,
                op,
                datatype,
                fetches: result.is_some(),
                len,
                values: values.into(),
            };
            submit(
                ep,
                TxRequest {
                    action,
                    memory: memory(results.as_ptr(), results.len(), 0)?,
                    to,
                    data,
                    context,
                    flags,
                },
            )
        })
    }
}

/// # Safety
///
/// As for [`Call::start`], and `it` is as libfabric's manual says.
unsafe fn start_message(
    ep: &Ep,
    it: Option<&fi_msg_atomic>,
    compare: Option<List>,
    result: Option<List>,
    flags: u64,
) -> Status {
    let Some(it) = it else { return null() };
    // SAFETY: the caller's promise.
    unsafe {
        let Ok(&[remote]) = c::array(it.rma_iov, it.rma_iov_count) else {
            return guard(|| Err::<(), _>(refusal!(EINVAL, "the remote memory must be one run")));
        };
        let call = Call::new(ep, it.addr, remote.addr, remote.key, it.datatype, it.op, it.context);
        Call { data: it.data, flags, ..call }.start(ep, (it.msg_iov, it.iov_count), compare, result)
    }
}

entries! {
    fn write(ep, addr: *mut u8, count: usize, _: Unused, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int, context: Context) {
        writev(ep, &fi_ioc { addr, count }, 0, 1, to, offset, key, datatype, op, context)
    }
    fn writev(ep, list: *const fi_ioc, _: Unused, count: usize, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int, context: Context) {
        Call::new(ep, to, offset, key, datatype, op, context).start(ep, (list, count), None, None)
    }
    fn writemsg(ep, it: Option<&fi_msg_atomic>, flags: u64) {
        start_message(ep, it, None, None, flags)
    }
    fn inject(ep, addr: *mut u8, count: usize, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int) {
        let call = Call { to, at: RemoteAddress { key, offset }, datatype, op, ..Call::default() };
        call.start(ep, (&fi_ioc { addr, count }, 1), None, None)
    }

    fn readwrite(ep, addr: *mut u8, count: usize, _: Unused, result: *mut u8, _: Unused, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int, context: Context) {
        let [operands, result] = [addr, result].map(|addr| fi_ioc { addr, count });
        readwritev(ep, &operands, 0, 1, &result, 0, 1, to, offset, key, datatype, op, context)
    }
    fn readwritev(ep, list: *const fi_ioc, _: Unused, count: usize, results: *const fi_ioc, _: Unused, result_count: usize, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int, context: Context) {
        let call = Call::new(ep, to, offset, key, datatype, op, context);
        call.start(ep, (list, count), None, Some((results, result_count)))
    }
    fn readwritemsg(ep, it: Option<&fi_msg_atomic>, results: *const fi_ioc, _: Unused, result_count: usize, flags: u64) {
        start_message(ep, it, None, Some((results, result_count)), flags)
    }

    fn compwrite(ep, addr: *mut u8, count: usize, _: Unused, compare: *mut u8, _: Unused, result: *mut u8, _: Unused, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int, context: Context) {
        let [operands, compare, result] = [addr, compare, result].map(|addr| fi_ioc { addr, count });
        compwritev(ep, &operands, 0, 1, &compare, 0, 1, &result, 0, 1, to, offset, key, datatype, op, context)
    }
    fn compwritev(ep, list: *const fi_ioc, _: Unused, count: usize, compare: *const fi_ioc, _: Unused, compare_count: usize, results: *const fi_ioc, _: Unused, result_count: usize, to: fi_addr_t, offset: u64, key: u64, datatype: c_int, op: c_int, context: Context) {
        let call = Call::new(ep, to, offset, key, datatype, op, context);
        call.start(ep, (list, count), Some((compare, compare_count)), Some((results, result_count)))
    }
    fn compwritemsg(ep, it: Option<&fi_msg_atomic>, compare: *const fi_ioc, _: Unused, compare_count: usize, results: *const fi_ioc, _: Unused, result_count: usize, flags: u64) {
        start_message(ep, it, Some((compare, compare_count)), Some((results, result_count)), flags)
    }
}
