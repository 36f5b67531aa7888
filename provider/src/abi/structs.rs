//! Objects, attributes and entries. A pointer that is only passed along is a `usize`.

use std::ffi::{c_char, c_int, c_void};

use super::tables::*;

/// An index of an address vector.
pub type fi_addr_t = u64;
/// A pointer of the application's, which comes back in completions and events.
pub type Context = usize;

structs! {
    STRUCTS:
    fid { fclass: usize, context: Context, ops: *const fi_ops, }
    fid_fabric { fid: fid, ops: *const fi_ops_fabric, api_version: u32, }
    fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    fid_av { fid: fid, ops: *const fi_ops_av, }
    fid_cq { fid: fid, ops: *const fi_ops_cq, }
    fid_eq { fid: fid, ops: *const fi_ops_eq, }
    fid_cntr { fid: fid, ops: *const fi_ops_cntr, }
    fid_mr { fid: fid, mem_desc: usize, key: u64, }
    fid_stx { fid: fid, ops: *const fi_ops_ep, }
    fid_pep { fid: fid, ops: *const fi_ops_ep, cm: *const fi_ops_cm, }
    fid_ep {
        fid: fid, ops: *const fi_ops_ep, cm: *const fi_ops_cm, msg: *const fi_ops_msg,
        rma: *const fi_ops_rma, tagged: *const fi_ops_tagged, atomic: *const fi_ops_atomic,
        collective: *const fi_ops_collective,
    }
    fi_provider {
        version: u32, fi_version: u32, context: [usize; 4], name: *const c_char, getinfo: Entry,
        fabric: Entry, cleanup: Entry,
    }
    fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize,
        dest_addrlen: usize, src_addr: *mut u8, dest_addr: *mut u8, handle: usize,
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: usize,
    }
    fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize,
        size: usize, iov_limit: usize, rma_iov_limit: usize, tclass: u32,
    }
    fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        total_buffered_recv: usize, size: usize, iov_limit: usize,
    }
    fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize,
        msg_prefix_size: usize, max_order_raw_size: usize, max_order_war_size: usize,
        max_order_waw_size: usize, mem_tag_format: u64, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        auth_key_size: usize, auth_key: usize,
    }
    fi_domain_attr {
        domain: usize, name: *mut c_char, threading: c_int, control_progress: c_int,
        data_progress: c_int, resource_mgmt: c_int, av_type: c_int, mr_mode: c_int,
        mr_key_size: usize, cq_data_size: usize, cq_cnt: usize, ep_cnt: usize, tx_ctx_cnt: usize,
        rx_ctx_cnt: usize, max_ep_tx_ctx: usize, max_ep_rx_ctx: usize, max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize, cntr_cnt: usize, mr_iov_limit: usize, caps: u64, mode: u64,
        auth_key: usize, auth_key_size: usize, max_err_data: usize, mr_cnt: usize, tclass: u32,
        max_ep_auth_key: usize; since 1 20, max_group_id: u32; since 2 0,
        max_cntr_value: u64; since 2 6, max_err_cntr_value: u64; since 2 6,
    }
    fi_fabric_attr {
        fabric: usize, name: *mut c_char, prov_name: *mut c_char, prov_version: u32,
        api_version: u32,
    }
    fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: *const c_char,
        map_addr: *const u64, flags: u64,
    }
    fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int,
        wait_cond: c_int, wait_set: usize,
    }
    fi_eq_attr {
        size: usize, flags: u64, wait_obj: c_int, signaling_vector: c_int, wait_set: usize,
    }
    fi_cntr_attr { events: c_int, wait_obj: c_int, wait_set: usize, flags: u64, }
    fi_atomic_attr { count: usize, size: usize, }
    fi_mr_attr {
        mr_iov: *const iovec, iov_count: usize, access: u64, offset: u64, requested_key: u64,
        context: Context, auth_key_size: usize, auth_key: usize, iface: c_int, device: u64,
        hmem_data: usize; since 1 19, page_size: usize; since 2 0, base_mr: usize; since 2 0,
        sub_mr_cnt: usize; since 2 0,
    }
    fi_alias { fid: *mut c_void, flags: u64, }
    fi_triggered_context { event_type: c_int, trigger: [usize; 3], }
    fi_trigger_threshold { cntr: *const fid, threshold: usize, }
    iovec { iov_base: *mut u8, iov_len: usize, }
    fi_ioc { addr: *mut u8, count: usize, }
    fi_rma_iov { addr: u64, len: usize, key: u64, }
    fi_rma_ioc { addr: u64, count: usize, key: u64, }
    fi_msg {
        msg_iov: *const iovec, desc: usize, iov_count: usize, addr: fi_addr_t, context: Context,
        data: u64,
    }
    fi_msg_tagged {
        msg_iov: *const iovec, desc: usize, iov_count: usize, addr: fi_addr_t, tag: u64,
        ignore: u64, context: Context, data: u64,
    }
    fi_msg_rma {
        msg_iov: *const iovec, desc: usize, iov_count: usize, addr: fi_addr_t,
        rma_iov: *const fi_rma_iov, rma_iov_count: usize, context: Context, data: u64,
    }
    fi_msg_atomic {
        msg_iov: *const fi_ioc, desc: usize, iov_count: usize, addr: fi_addr_t,
        rma_iov: *const fi_rma_ioc, rma_iov_count: usize, datatype: c_int, op: c_int,
        context: Context, data: u64,
    }
    fi_cq_entry { op_context: Context, }
    fi_cq_msg_entry { op_context: Context, flags: u64, len: usize, }
    fi_cq_data_entry { op_context: Context, flags: u64, len: usize, buf: usize, data: u64, }
    fi_cq_tagged_entry {
        op_context: Context, flags: u64, len: usize, buf: usize, data: u64, tag: u64,
    }
    fi_cq_err_entry {
        op_context: Context, flags: u64, len: usize, buf: usize, data: u64, tag: u64, olen: usize,
        err: c_int, prov_errno: c_int, err_data: *mut u8, err_data_size: usize,
        src_addr: fi_addr_t; since 1 20,
    }
    fi_eq_cm_entry { fid: usize, info: usize, }
    fi_eq_err_entry {
        fid: usize, context: Context, data: u64, err: c_int, prov_errno: c_int, err_data: *mut u8,
        err_data_size: usize,
    }
}
