//! The `btl_openib_*` parameters, validated. Opens no device and reads no file.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::queues::{self, Needs, Queue};
use crate::help::{Error, Result};
use crate::mca::{Settings, Source, integer};

bitflags::bitflags! {
    /// What the transport may do. The bits are those of Open MPI's `btl_openib_flags`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// Send frames. It is always set.
        const SEND = 1;
        /// Write to a peer's memory. Large messages go this way if it is set.
        const PUT = 2;
        /// Read a peer's memory. Large messages go this way if `PUT` is not set.
        const GET = 4;
        /// Fetch-and-add and compare-and-swap.
        const ATOMICS = 0x18000;
    }
}

/// A device, or one of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortName {
    /// The device's name.
    pub device: String,
    /// The port's number, or `None` for all.
    pub port: Option<u8>,
}

impl PortName {
    /// Whether it names this port.
    pub fn matches(&self, device: &str, port: u8) -> bool {
        self.device == device && self.port.is_none_or(|ours| ours == port)
    }
}

impl Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Each field is the parameter `btl_openib_` and its name, whose help is in the catalogue. `None`
/// stands for no limit, or leaves the choice to the device and its file.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the catalogue describes the parameters")]
pub struct Config {
    pub if_include: Vec<PortName>,
    pub if_exclude: Vec<PortName>,
    pub max_btls: Option<usize>,
    pub gid_index: Option<u8>,
    pub device_param_files: Vec<PathBuf>,
    pub warn_no_device_params_found: bool,
    /// Also set by `btl_base_verbose`.
    pub verbose: bool,
    pub receive_queues: Option<Vec<Queue>>,
    pub eager_limit: usize,
    pub max_send_size: usize,
    /// The MTU in bytes.
    pub mtu: Option<u32>,
    pub max_inline_data: Option<u32>,
    pub use_eager_rdma: Option<bool>,
    pub eager_rdma_num: u32,
    pub eager_rdma_threshold: u32,
    pub max_eager_rdma: u32,
    pub flags: Flags,
    /// Whether the user has set `flags`.
    pub flags_are_set: bool,
    pub ib_timeout: u8,
    pub ib_retry_count: u8,
    pub ib_rnr_retry: u8,
    pub ib_min_rnr_timer: u8,
    pub ib_service_level: u8,
    pub traffic_class: Option<u8>,
    pub relaxed_ordering: Option<bool>,
    /// The partition key, without its membership bit.
    pub pkey: Option<u16>,
    pub cq_size: u32,
    pub free_list_max: Option<u32>,
    pub btls_per_lid: u32,
    /// `None` is every path that the port's LMC gives.
    pub apm_lmc: Option<u8>,
    pub apm_ports: bool,
    pub connect_timeout: Option<Duration>,
    pub max_queue_pairs: Option<u32>,
}

pub(super) const MAX_INLINE: u32 = 4096;

impl Config {
    /// Validates the parameters. An error names one, where it was set, and what to write instead.
    pub fn new(settings: &Settings) -> Result<Self> {
        // The parameter's value as `$read` makes it out.
        macro_rules! read {
            ($name:ident, $read:expr) => {
                $read(settings.$name.clone())
                    .map_err(|why| refusal(settings, stringify!($name), why))?
            };
        }
        let sizes = |least| within(least..=queues::MAX_SIZE);
        let config = Self {
            if_include: read!(btl_openib_if_include, port_names),
            if_exclude: read!(btl_openib_if_exclude, port_names),
            max_btls: read!(btl_openib_max_btls, limit(1..=255)),
            gid_index: read!(btl_openib_gid_index, optional(within(0..=255))),
            device_param_files: (settings.btl_openib_device_param_files.iter())
                .flat_map(|files| files.split(':').filter(|file| !file.is_empty()))
                .map(PathBuf::from)
                .collect(),
            warn_no_device_params_found: settings.btl_openib_warn_no_device_params_found,
            verbose: settings.btl_openib_verbose > 0 || settings.btl_base_verbose > 0,
            receive_queues: read!(
                btl_openib_receive_queues,
                optional(|text: String| queues::parse(&text))
            ),
            eager_limit: read!(btl_openib_eager_limit, sizes(2 * queues::MIN_SIZE)),
            max_send_size: read!(btl_openib_max_send_size, sizes(queues::MIN_LAST_SIZE)),
            mtu: read!(btl_openib_mtu, optional(mtu_or_code)),
            max_inline_data: read!(btl_openib_max_inline_data, limit(0..=MAX_INLINE as i32)),
            use_eager_rdma: read!(btl_openib_use_eager_rdma, tristate),
            eager_rdma_num: read!(btl_openib_eager_rdma_num, within(2..=4096)),
            eager_rdma_threshold: settings.btl_openib_eager_rdma_threshold,
            max_eager_rdma: read!(btl_openib_max_eager_rdma, within(0..=4096)),
            flags: read!(btl_openib_flags, flags),
            flags_are_set: !matches!(settings.source("btl_openib_flags"), Source::Default),
            ib_timeout: read!(btl_openib_ib_timeout, within(0..=31)),
            ib_retry_count: read!(btl_openib_ib_retry_count, within(0..=7)),
            ib_rnr_retry: read!(btl_openib_ib_rnr_retry, within(0..=7)),
            ib_min_rnr_timer: read!(btl_openib_ib_min_rnr_timer, within(0..=31)),
            ib_service_level: read!(btl_openib_ib_service_level, within(0..=15)),
            traffic_class: read!(btl_openib_traffic_class, optional(within(0..=255))),
            relaxed_ordering: read!(btl_openib_relaxed_ordering, tristate),
            pkey: Some(read!(btl_openib_pkey, within::<_, u16>(0..=0xffff)) & 0x7fff)
                .filter(|&pkey| pkey != 0),
            cq_size: read!(btl_openib_cq_size, within(1..=1 << 24)),
            free_list_max: read!(btl_openib_free_list_max, limit(0..=i32::MAX))
                .filter(|&most| most > 0),
            btls_per_lid: read!(btl_openib_btls_per_lid, within(1..=8)),
            apm_lmc: read!(btl_openib_apm_lmc, limit(0..=127)),
            apm_ports: settings.btl_openib_apm_ports,
            connect_timeout: Some(settings.btl_openib_connect_timeout)
                .filter(|&seconds| seconds > 0)
                .map(|seconds| Duration::from_secs(seconds.into())),
            max_queue_pairs: Some(settings.btl_openib_max_queue_pairs).filter(|&most| most > 0),
        };
        if !config.if_include.is_empty() && !config.if_exclude.is_empty() {
            let why = "it cannot be set together with btl_openib_if_include; unset one of them";
            return Err(refusal(settings, "btl_openib_if_exclude", why));
        }
        if let Some(chosen) = &config.receive_queues {
            queues::check(chosen, &config.needs())
                .map_err(|why| refusal(settings, "btl_openib_receive_queues", why))?;
        }
        Ok(config)
    }

    /// What these parameters ask of the receive queues.
    pub fn needs(&self) -> Needs {
        let Self { eager_limit, max_send_size, free_list_max, btls_per_lid, .. } = *self;
        Needs { eager_limit, max_send_size, free_list_max, btls_per_lid }
    }
}

fn refusal(settings: &Settings, name: &str, why: impl Display) -> Error {
    Error::new(why).at(name).at(settings.source(name))
}

fn within<T, U>(range: RangeInclusive<T>) -> impl Fn(T) -> Result<U, String>
where
    T: Copy + Display + PartialOrd + TryInto<U>,
{
    move |value| {
        value.try_into().ok().filter(|_| range.contains(&value)).ok_or_else(|| {
            format!(
                "it cannot be {value}; write a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

/// Accepts a value within `range`, and reads -1 as `None`.
fn limit<U: TryFrom<i32>>(range: RangeInclusive<i32>) -> impl Fn(i32) -> Result<Option<U>, String> {
    let read = optional(within(range));
    move |value| read(Some(value).filter(|&value| value != -1)).map_err(|why| why + ", or -1")
}

fn optional<T, U, E>(
    read: impl Fn(T) -> Result<U, E>,
) -> impl Fn(Option<T>) -> Result<Option<U>, E> {
    move |value| value.map(&read).transpose()
}

/// A boolean, or -1 for `None`.
fn tristate(text: Option<String>) -> Result<Option<bool>, String> {
    text.filter(|text| text != "-1").as_deref().map(crate::mca::boolean).transpose()
}

pub(super) fn mtu(bytes: u32) -> Result<u32, String> {
    match bytes {
        256 | 512 | 1024 | 2048 | 4096 => Ok(bytes),
        _ => Err(format!("it cannot be {bytes}; write 256, 512, 1024, 2048 or 4096")),
    }
}

/// Open MPI's parameter takes the codes of libibverbs.
fn mtu_or_code(value: u32) -> Result<u32, String> {
    if (1..=5).contains(&value) { Ok(128 << value) } else { mtu(value) }
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn port_names(list: Option<String>) -> Result<Vec<PortName>, String> {
    let name = |item: &str| {
        let (device, port) = match item.split_once(':') {
            Some((device, port)) => (device, Some(port.parse().ok().filter(|&port| port > 0)?)),
            None => (item, None),
        };
        let plain = !device.is_empty() && !device.contains(|c: char| c.is_whitespace() || c == '^');
        plain.then(|| PortName { device: device.into(), port })
    };
    let refuse = |item: &str| {
        format!(
            "\"{item:.60}\" is not a device or a port; write a list such as mlx5_0,mlx5_1:2, \
             in which ports count from 1"
        )
    };
    items(&list.unwrap_or_default()).map(|item| name(item).ok_or_else(|| refuse(item))).collect()
}

fn flags(list: String) -> Result<Flags, String> {
    let mut flags = Flags::empty();
    for item in items(&list.to_ascii_lowercase()) {
        flags |= match (item, integer(item)) {
            ("send", _) => Flags::SEND,
            ("put", _) => Flags::PUT,
            ("get", _) => Flags::GET,
            ("atomics" | "fetching-atomics", _) => Flags::ATOMICS,
            // Open MPI's other flags tune what we do not have.
            ("inplace" | "need-ack" | "need-csum" | "hetero-rdma", _) => Flags::empty(),
            (_, Some(bits)) => Flags::from_bits_truncate(bits as u32),
            _ => {
                return Err(format!(
                    "there is no \"{item:.60}\"; write a list of send, put, get and atomics"
                ));
            }
        };
    }
    flags.set(Flags::ATOMICS, flags.intersects(Flags::ATOMICS));
    if !flags.contains(Flags::SEND) {
        return Err("no message can go without send; add it to the list".into());
    }
    Ok(flags)
}
