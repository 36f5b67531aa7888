//! What each type of endpoint offers, and whether that meets the hints.

use barewire::fabric::{Address, ConnectionEvent};

use super::place::ANY_PORT;
use super::record::MAX_KEY;
use super::{Answer, Info, Place};
use crate::abi::*;
use crate::settings::{self, Settings};

/// As libfabric's tcp and shm have. ubertest miscounts the bytes of longer lists.
pub const IOV_LIMIT: usize = 4;
pub const MAX_MESSAGE: usize = 1 << 40;

/// The flags that may be an endpoint's defaults. A transmit completes when its peer has processed it,
/// which meets the first three levels.
pub const TRANSMIT_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE;
pub const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const MEMORY: u64 = FI_RMA | FI_ATOMIC;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const ACCESSES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const SOURCES: u64 = FI_SOURCE | FI_SOURCE_ERR;
const OF_DOMAIN: u64 = REACH | FI_SHARED_AV;
const OF_TRANSMIT: u64 = MESSAGES | MEMORY | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_TRIGGER;
const OF_RECEIVE: u64 = MESSAGES
    | MEMORY
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_RMA_EVENT
    | SOURCES;

/// A message that its receiver cannot store is overtaken by RMA. A read's bytes are fetched again if they
/// are lost, so it can see what the target itself wrote after a later read.
const ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_SAW
    | FI_ORDER_RAW
    | FI_ORDER_WAR
    | FI_ORDER_WAW
    | FI_ORDER_RMA_RAW
    | FI_ORDER_RMA_WAR
    | FI_ORDER_RMA_WAW
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;

/// The high bit marks a protocol as a provider's own.
const PROTOCOL: u32 = 1 << 31 | 0xba7e;

/// The `fi_info` of an endpoint of `kind`, on the first of `places` that will be free.
pub fn make(
    kind: i32,
    api: u32,
    hints: &Info,
    places: &[Place],
    settings: &Settings,
) -> Answer<Info> {
    let datagram = places.iter().map(|it| it.location.max_datagram).min().unwrap_or(0);
    if kind == FI_EP_DGRAM && datagram == 0 {
        return Err("the port has no datagrams".into());
    }
    let mut offer = most(kind, datagram, settings);
    if datagram == 0 {
        offer.caps &= !FI_REMOTE_COMM;
        offer.domain.caps &= !FI_REMOTE_COMM;
    }
    check(&offer, hints)?;
    fit(&mut offer, api, hints);

    let location = &places[0].location;
    let (name, ip) = match places.len() {
        1 => (location.name.as_str(), location.ip),
        _ if location.ip.is_ipv4() => (ANY_PORT, [0; 4].into()),
        _ => (ANY_PORT, [0u16; 8].into()),
    };
    offer.domain_name = Some(name.into());
    offer.addr_format = hints.format().code(ip);
    offer.source = Some(hints.source.unwrap_or(Address::new(ip, 0)));
    (offer.destination, offer.handle) = (hints.destination, hints.handle);
    Ok(offer)
}

/// All that an endpoint of `kind` can do.
fn most(kind: i32, max_datagram: usize, settings: &Settings) -> Info {
    let is_reliable = kind != FI_EP_DGRAM;
    let if_reliable = |value: usize| if is_reliable { value } else { 0 };
    let caps = match kind {
        FI_EP_RDM => OF_TRANSMIT | OF_RECEIVE | OF_DOMAIN,
        FI_EP_MSG => (OF_TRANSMIT | OF_RECEIVE | REACH) & !(FI_DIRECTED_RECV | SOURCES),
        _ => FI_MSG | DIRECTIONS | SOURCES | OF_DOMAIN,
    };
    let (msg_order, max_msg_size) =
        if is_reliable { (ORDER, MAX_MESSAGE) } else { (0, max_datagram) };
    let tx = fi_tx_attr {
        op_flags: TRANSMIT_FLAGS
            & !if is_reliable { 0 } else { FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE },
        msg_order,
        inject_size: settings.inject_size.min(max_msg_size),
        size: settings.sends,
        iov_limit: IOV_LIMIT,
        rma_iov_limit: if_reliable(1),
        ..Default::default()
    };
    let rx = fi_rx_attr {
        op_flags: RECEIVE_FLAGS & (caps | FI_COMPLETION),
        msg_order,
        size: settings.receives,
        iov_limit: IOV_LIMIT,
        ..Default::default()
    };
    let ep = fi_ep_attr {
        r#type: kind,
        protocol: if is_reliable { PROTOCOL } else { FI_PROTO_UDP },
        protocol_version: 1,
        auth_key_size: if_reliable(MAX_KEY),
        max_msg_size,
        max_order_raw_size: if_reliable(MAX_MESSAGE),
        max_order_war_size: if_reliable(MAX_MESSAGE),
        max_order_waw_size: if_reliable(MAX_MESSAGE),
        // Alternating bits say that every bit is a field of its own.
        mem_tag_format: if is_reliable { 0xaaaa_aaaa_aaaa_aaaa } else { 0 },
        tx_ctx_cnt: 1,
        rx_ctx_cnt: 1,
        ..Default::default()
    };
    let domain = fi_domain_attr {
        threading: FI_THREAD_SAFE,
        control_progress: FI_PROGRESS_AUTO,
        data_progress: FI_PROGRESS_AUTO,
        resource_mgmt: FI_RM_ENABLED,
        mr_key_size: 8,
        cq_data_size: if_reliable(8),
        cq_cnt: settings.queues,
        ep_cnt: settings::ENDPOINTS,
        tx_ctx_cnt: settings::ENDPOINTS,
        rx_ctx_cnt: settings::ENDPOINTS,
        max_ep_tx_ctx: 1,
        max_ep_rx_ctx: 1,
        max_ep_stx_ctx: settings::ENDPOINTS,
        max_ep_srx_ctx: settings::ENDPOINTS - 1,
        cntr_cnt: settings::COUNTERS,
        mr_iov_limit: 1,
        auth_key_size: if_reliable(MAX_KEY),
        caps: caps & OF_DOMAIN,
        max_err_data: ConnectionEvent::MOST_DATA,
        mr_cnt: settings.regions,
        max_cntr_value: u64::MAX,
        max_err_cntr_value: u64::MAX,
        ..Default::default()
    };
    Info { caps, tx, rx, ep, domain, ..Default::default() }
}

/// Names the first hint that `most` does not meet.
fn check(most: &Info, hints: &Info) -> Answer<()> {
    macro_rules! each {
        ($is_met:expr, $why:literal: $($($field:ident).+),*) => {$(
            let (asked, has) = (hints.$($field).+, most.$($field).+);
            if !$is_met(asked, has) {
                return Err(format!($why, stringify!($($field).+), asked, has));
            }
        )*};
    }
    let is_subset = |asked: u64, has: u64| asked & !has == 0;
    if wanted_caps(hints) & (FI_SOURCE | FI_SOURCE_ERR) == FI_SOURCE_ERR {
        return Err("FI_SOURCE_ERR needs FI_SOURCE".into());
    }
    let lacking = wanted_caps(hints) & !most.caps;
    if lacking != 0 {
        return Err(format!("it lacks the capabilities {}", crate::host::caps_text(lacking)));
    }
    each!(is_subset, "{} asks for {:#x}, and only {:#x} holds":
        tx.op_flags, tx.msg_order, tx.comp_order, rx.op_flags, rx.msg_order, rx.comp_order);
    each!(|asked, has| asked <= has, "{} asks for {}, and the most is {}":
        tx.inject_size, tx.size, tx.iov_limit, tx.rma_iov_limit, rx.size, rx.iov_limit,
        ep.protocol_version, ep.max_msg_size, ep.max_order_raw_size, ep.max_order_war_size,
        ep.max_order_waw_size, ep.auth_key_size, domain.mr_key_size, domain.cq_data_size,
        domain.cq_cnt, domain.ep_cnt, domain.tx_ctx_cnt, domain.rx_ctx_cnt, domain.max_ep_tx_ctx,
        domain.max_ep_rx_ctx, domain.max_ep_stx_ctx, domain.max_ep_srx_ctx, domain.cntr_cnt,
        domain.mr_iov_limit, domain.auth_key_size, domain.max_err_data, domain.mr_cnt);
    each!(|asked, has| asked <= has || asked == FI_SHARED_CONTEXT, "{} asks for {}, and the most is {}":
        ep.tx_ctx_cnt, ep.rx_ctx_cnt);
    each!(|asked, has| asked == 0 || asked == has, "{} asks for {:#x}, and it is {:#x}": ep.protocol);
    Ok(())
}

fn wanted_caps(hints: &Info) -> u64 {
    hints.caps | hints.tx.caps | hints.rx.caps | hints.domain.caps
}

/// Cuts `offer` down to what `hints`, which it meets, ask for.
fn fit(offer: &mut Info, api: u32, hints: &Info) {
    // FI_SOURCE_ERR turns successes into errors, so it is given only to those who name it.
    let unasked = if hints.caps == 0 { offer.caps & !FI_SOURCE_ERR } else { 0 };
    let mut caps = unasked | wanted_caps(hints);
    let mut imply = |cause: u64, group: u64| {
        if caps & cause != 0 && caps & group == 0 {
            caps |= group;
        }
    };
    imply(u64::MAX, MESSAGES | MEMORY);
    imply(MESSAGES, DIRECTIONS);
    imply(MEMORY, ACCESSES);
    offer.caps &= caps | REACH;
    (offer.tx.caps, offer.rx.caps) = (offer.caps & OF_TRANSMIT, offer.caps & OF_RECEIVE);
    (offer.tx.op_flags, offer.rx.op_flags) = (hints.tx.op_flags, hints.rx.op_flags);

    // Any choice of these can be met: every call is thread-safe, and a thread makes progress.
    macro_rules! as_asked {
        ($($($field:ident).+),*) => {$(
            if hints.$($field).+ != 0 {
                offer.$($field).+ = hints.$($field).+;
            }
        )*};
    }
    as_asked!(
        tx.size,
        rx.size,
        ep.mem_tag_format,
        ep.tx_ctx_cnt,
        ep.rx_ctx_cnt,
        domain.threading,
        domain.control_progress,
        domain.data_progress,
        domain.av_type,
        domain.domain,
        fabric.fabric
    );
    offer.domain.mr_mode = match hints.domain.mr_mode {
        mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
        _ if api < version(1, 5) => FI_MR_SCALABLE,
        // Programs that count remote writes are written for providers that take the keys asked for.
        // Those of fabtests allow the bit all the same, and then use keys agreed beforehand.
        _ if wanted_caps(hints) & FI_RMA_EVENT != 0 => 0,
        // Keys that the provider picks cannot be guessed.
        mode => mode & FI_MR_PROV_KEY,
    };
    (offer.endpoint_key, offer.domain_key) = (hints.endpoint_key.clone(), hints.domain_key.clone());
    offer.ep.auth_key_size = hints.ep.auth_key_size;
    offer.domain.auth_key_size = hints.domain.auth_key_size;
    offer.fabric.api_version = api;
}
