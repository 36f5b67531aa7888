use std::fmt;

use barewire_port::SetupError;
use rustix::io::Errno;

use super::interface::Channels;

/// Why an AF_XDP port could not be opened, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("there is no interface {name} in this network namespace; `ip link` lists them")]
    Absent { name: String },

    #[error("{name} is not an Ethernet interface; for a loopback or a tunnel, use the udp port")]
    NotEthernet { name: String },

    #[error("{name} is down; run `ip link set {name} up`")]
    Down { name: String },

    #[error(
        "no permission for {step}; run as root, or grant the capabilities with `sudo setcap \
         cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock+ep PROGRAM`"
    )]
    Permission { step: &'static str },

    #[error(
        "the port locks {needed} bytes, and the locked-memory limit is {limit} for all of this \
         user's ports; raise it with `ulimit -l` (LimitMEMLOCK= in a systemd unit), \
         or use smaller rings"
    )]
    LockedMemory { needed: usize, limit: u64 },

    #[error(
        "{name} has an XDP program already, which `ip link show {name}` names; stop the process \
         that attached it, or run `ip link set {name} xdp off`"
    )]
    ProgramAttached { name: String },

    #[error("another AF_XDP socket is bound to queue {queue} of {name}; stop its process first")]
    QueueTaken { name: String, queue: u32 },

    #[error(
        "queues={asked} is more than the {} that {name} has{}",
        channels.count,
        fmt::from_fn(|f| if u32::from(*asked) <= channels.most {
            write!(f, "; run `ethtool -L {name} {}`", channels.setting((*asked).into()))
        } else {
            write!(f, ", and its limit is {}", channels.most)
        })
    )]
    TooFewQueues { name: String, asked: u16, channels: Channels },

    #[error(
        "{}{name} spreads frames over {reached} queues, so a port with queues={asked} would miss \
         some; {fixes}",
        if *attached { "once an XDP program is attached, " } else { "" }
    )]
    TooManyQueues { name: String, asked: u16, reached: u32, attached: bool, fixes: String },

    #[error(
        "{name} is a {driver} interface, whose frames arrive on the queues of those under it, where \
         a port on {name} cannot take them; {}",
        match &lower[..] {
            [] => "open the NIC itself".into(),
            lower => format!("open xdp:{}", lower.join(" or xdp:")),
        }
    )]
    Aggregate { name: String, driver: String, lower: Vec<String> },

    #[error(
        "mtu={asked} is more than the MTU of {name}, which is {most}; \
         run `ip link set {name} mtu {asked}`"
    )]
    Mtu { name: String, asked: u16, most: u16 },

    #[error(
        "{name} strips VLAN tags before XDP can see them; \
         run `ethtool -K {name} rxvlan off`"
    )]
    StripsTags { name: String },

    #[error(
        "{name} sits on another interface, so the kernel has taken the VLAN tags off its frames; \
         open the interface under it"
    )]
    Stacked { name: String },

    #[error(
        "the arena's buffers are {stride} bytes, and AF_XDP needs whole pages of at least {needed}; \
         make the arena for this port"
    )]
    Arena { stride: usize, needed: usize },

    #[error("this kernel lacks {feature}; use {remedy}")]
    OldKernel { feature: &'static str, remedy: &'static str },

    #[error("{step} failed: {cause}")]
    Os { step: &'static str, cause: Errno },

    #[error(transparent)]
    Setup(#[from] SetupError),
}

impl Error {
    /// For `map_err`: names the step at which a system call failed.
    pub(super) fn at(step: &'static str) -> impl Fn(Errno) -> Self {
        move |cause| match cause {
            Errno::PERM | Errno::ACCESS => Self::Permission { step },
            Errno::AFNOSUPPORT | Errno::NOSYS | Errno::NOPROTOOPT => Self::old_kernel(step),
            _ => Self::Os { step, cause },
        }
    }

    pub(super) fn old_kernel(feature: &'static str) -> Self {
        let remedy = "Linux 5.10 or later with CONFIG_XDP_SOCKETS, or the udp port";
        Self::OldKernel { feature, remedy }
    }
}
