//! Tables of operations. None has a null entry: each starts out as `UNSUPPORTED`.

/// A C function of any signature.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Entry(pub *const ());

// SAFETY: it points to code.
unsafe impl Sync for Entry {}

impl Entry {
    /// Says `-FI_ENOSYS`. In C's calling convention a function may ignore its arguments, and an
    /// `int` is returned in the low half of the register that an `ssize_t` is.
    pub const UNSUPPORTED: Self = {
        extern "C" fn unsupported() -> isize {
            -libc::ENOSYS as isize
        }
        Self(unsupported as *const ())
    };
}

impl Default for Entry {
    fn default() -> Self {
        Self::UNSUPPORTED
    }
}

/// A table, and entries for the calls that later releases append to it. Their inline wrappers, such as
/// `fi_ep_export_xpu`, do not all look at the table's size.
#[repr(C)]
pub struct Padded<T> {
    pub table: T,
    later: [Entry; 16],
}

impl<T> Padded<T> {
    pub const fn new(table: T) -> Self {
        Self { table, later: [Entry::UNSUPPORTED; _] }
    }
}

macro_rules! tables {
    ($($name:ident { $($entry:ident $(since $major:literal $minor:literal)?,)* })*) => {
        structs! {
            TABLES: $($name { size: usize, $($entry: Entry $(; since $major $minor)?,)* })*
        }

        $(impl $name {
            pub const UNSUPPORTED: Self =
                Self { size: size_of::<Self>(), $($entry: Entry::UNSUPPORTED,)* };
        })*
    };
}

tables! {
    fi_ops { close, bind, control, ops_open, tostr, ops_set, }
    fi_ops_fabric { domain, passive_ep, eq_open, wait_open, trywait, domain2, }
    fi_ops_domain {
        av_open, cq_open, endpoint, scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx,
        query_atomic, query_collective, endpoint2,
    }
    fi_ops_mr { reg, regv, regattr, }
    fi_ops_av {
        insert, insertsvc, insertsym, remove, lookup, straddr, av_set, insert_auth_key since 1 20,
        lookup_auth_key since 1 20, set_user_id since 1 20,
    }
    fi_ops_cq { read, readfrom, readerr, sread, sreadfrom, signal, strerror, }
    fi_ops_eq { read, readerr, write, sread, strerror, }
    fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr, }
    fi_ops_ep { cancel, getopt, setopt, tx_ctx, rx_ctx, rx_size_left, tx_size_left, }
    fi_ops_cm { setname, getname, getpeer, connect, listen, accept, reject, shutdown, join, }
    fi_ops_msg { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata, }
    fi_ops_tagged { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata, }
    fi_ops_rma { read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata, }
    fi_ops_atomic {
        write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite, compwritev,
        compwritemsg, writevalid, readwritevalid, compwritevalid,
    }
    fi_ops_collective {
        barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather,
        msg, barrier2,
    }
}
