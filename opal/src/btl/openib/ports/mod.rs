//! The choice of devices, ports and GIDs, and of the values to use with each.

mod host;
mod ranking;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;

use super::address::{FULL_MEMBER, Rail, is_link_local};
use super::config::{Config, PortName};
use super::ini::{DeviceFiles, Values};
use super::queues::{self, Queue};
use crate::help::{Error, Result};
use crate::verbs::datagrams::Datagrams;
use crate::verbs::{
    Device, Domain, GidEntry, GidKind, LinkLayer, Listed, Mtu, Port, Transport, Verbs,
};

/// A device to use, with the parameters and its file's values merged.
#[derive(Debug)]
pub struct Selected {
    /// The device.
    pub device: Arc<Device>,
    /// Whether it uses eager RDMA.
    pub eager_rdma: bool,
    /// Whether memory that nobody polls is registered with relaxed ordering.
    pub relaxed_ordering: bool,
    /// The most bytes to copy into a work request. The device may grant fewer.
    pub max_inline: u32,
    /// The receive queues, which are the same on all of a rank's devices.
    pub queues: Vec<Queue>,
    /// At least one port, by ascending number.
    pub ports: Vec<SelectedPort>,
    /// What the user should be told. The first device's include those that concern no device.
    pub warnings: Vec<String>,
}

/// An active port to use.
#[derive(Clone, Copy, Debug)]
pub struct SelectedPort {
    /// Its number, from 1.
    pub number: u8,
    /// Its state when it was chosen.
    pub attributes: Port,
    /// The largest packet that both the link and the settings allow. A peer's may be smaller.
    pub mtu: Mtu,
    /// The GID, with its index.
    pub gid: GidEntry,
    /// The partition's key, with its bit for full membership.
    pub pkey: u16,
    /// The partition's place in its table.
    pub pkey_index: u16,
    /// The class in its route headers.
    pub traffic_class: u8,
    /// The NUMA distance from this process's cores, where 10 is the same node.
    pub distance: u8,
    /// How many LIDs after its first serve as alternate paths.
    pub lmc_paths: u8,
    /// The number and state of the port to migrate to, with `btl_openib_apm_ports`.
    pub alternate: Option<(u8, Port)>,
}

/// DSCP 26 with ECN, the class that RoCE networks usually make lossless, and UCX's default.
const LOSSLESS_CLASS: u8 = 106;

impl SelectedPort {
    /// Opens a datagram endpoint on the port, in its partition and its traffic class.
    pub fn open_datagrams(&self, domain: &Arc<Domain>, service_level: u8) -> io::Result<Datagrams> {
        let Self { number, gid, pkey_index, traffic_class, .. } = *self;
        Datagrams::open(domain, number, gid.index, pkey_index, service_level, traffic_class)
    }

    /// What peers are told of the port. The transport fills in the remaining fields.
    pub(super) fn rail(&self) -> Rail {
        Rail {
            ethernet: self.attributes.link_layer == LinkLayer::Ethernet,
            lid: self.attributes.lid,
            gid: self.gid.gid.0,
            needs_grh: self.attributes.needs_grh,
            pkey: self.pkey,
            megabits: self.attributes.megabits,
            distance: self.distance,
            alternate_lid: self.alternate.map_or(0, |(_, port)| port.lid),
            mtu: self.mtu.bytes(),
            max_message: self.attributes.max_message,
            ..Rail::default()
        }
    }
}

/// Loads libibverbs, or says why `host` cannot.
pub fn load(host: &str) -> Result<Verbs> {
    Verbs::load().map_err(|error| {
        let why = format!("libibverbs cannot be loaded ({error}); install rdma-core, {OR_TCP}");
        unusable(host, why)
    })
}

const OR_TCP: &str = "or use TCP with --mca btl ^openib";

pub(super) fn unusable(host: &str, why: impl Display) -> Error {
    Error::new(format_args!("verbs cannot be used on {host}: {why}"))
}

/// Opens the devices to use, in the order of `btl_openib_if_include` or else by name. There is at
/// least one: otherwise the error gives the cause and the remedy.
pub fn select(verbs: &Verbs, config: &Config, host: &str) -> Result<Vec<Selected>> {
    let mut selected = choose(verbs, config).map_err(|why| unusable(host, why))?;
    for one in &mut selected {
        one.warnings.iter_mut().for_each(|warning| *warning = format!("{host}: {warning}"));
        if config.verbose {
            one.describe().for_each(|line| tracing::info!("{host}: {line}"));
        }
    }
    Ok(selected)
}

impl Selected {
    /// What was chosen: a line for the device, and one for each port.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        let (name, attributes) = (self.device.name(), &self.device.attributes);
        let device = format!(
            "{name}: vendor {:#x}, part {}, relaxed ordering {}, eager RDMA {}, inline {}, \
             receive queues {}",
            attributes.vendor_id,
            attributes.part_id,
            if self.relaxed_ordering { "on" } else { "off" },
            if self.eager_rdma { "on" } else { "off" },
            self.max_inline,
            queues::describe(&self.queues),
        );
        let port = move |port: &SelectedPort| {
            let SelectedPort { number, attributes, mtu, gid, pkey, pkey_index, .. } = port;
            let alternate = port.alternate.map(|(number, _)| format!(", alternate port {number}"));
            format!(
                "{name}:{number}: mtu {}, LID {}, GID {} ({:?} {}), P_Key {pkey:#x} at index \
                 {pkey_index}, traffic class {}, {} Gbit/s, NUMA distance {}{}",
                mtu.bytes(),
                attributes.lid,
                gid.index,
                gid.kind,
                gid.gid,
                port.traffic_class,
                f64::from(attributes.megabits) / 1000.0,
                port.distance,
                alternate.unwrap_or_default(),
            )
        };
        [device].into_iter().chain(self.ports.iter().map(port))
    }
}

fn choose(verbs: &Verbs, config: &Config) -> Result<Vec<Selected>> {
    let mut listed = verbs.list().map_err(|error| {
        Error::new(format_args!(
            "its devices cannot be listed ({error}); run ibv_devinfo, {OR_TCP}"
        ))
    })?;
    if listed.is_empty() {
        return Err(Error::new(format_args!(
            "it has no InfiniBand or RoCE device; load the adapter's driver and check with \
             ibv_devinfo, {OR_TCP}"
        )));
    }
    let place = |name: &str| config.if_include.iter().position(|wanted| wanted.device == name);
    listed.sort_by_cached_key(|device| (place(device.name()), device.name().to_owned()));

    let files = DeviceFiles::load(&config.device_param_files)?;
    let mut scan = Scan { config, files, skipped: Vec::new(), ports: Vec::new() };
    let mut usable: Vec<_> = listed.iter().filter_map(|device| scan.device(device)).collect();
    let unmatched = scan.unmatched_names(&listed);
    if usable.is_empty() {
        return Err(scan.nothing_usable(unmatched));
    }
    // An iWARP device would impose its queues on the others, so beside them it must be asked for.
    let iwarp = |(one, _): &(Selected, Values)| one.device.transport == Transport::Iwarp;
    if config.if_include.is_empty() && !usable.iter().all(iwarp) {
        usable.retain(|one| !iwarp(one));
    }
    scan.skipped.extend(ranking::keep_best(&mut usable, config));
    if config.verbose {
        scan.skipped.iter().for_each(|why| tracing::info!("not used: {why}"));
    }

    let (queues, of_queues) = choose_queues(config, &usable)?;
    usable[0].0.warnings.extend([scan.files.warnings, unmatched, of_queues].concat());
    Ok(usable.into_iter().map(|(one, _)| Selected { queues: queues.clone(), ..one }).collect())
}

/// A look at each device, with the reasons for what is left out.
struct Scan<'a> {
    config: &'a Config,
    files: DeviceFiles,
    skipped: Vec<String>,
    /// The devices that were opened, and how many ports each has.
    ports: Vec<(String, u8)>,
}

impl Scan<'_> {
    fn device(&mut self, listed: &Listed) -> Option<(Selected, Values)> {
        let (config, name) = (self.config, listed.name());
        let included = |wanted: &PortName| wanted.device == name;
        if !config.if_include.is_empty() && !config.if_include.iter().any(included) {
            return None;
        }
        let (device, values) =
            self.open(listed).map_err(|why| self.skipped.push(format!("{name} {why}"))).ok()?;

        let mut ports = Vec::new();
        for number in 1..=device.attributes.ports {
            let names = |list: &[PortName]| list.iter().any(|item| item.matches(name, number));
            if names(&config.if_exclude) {
                self.skipped.push(format!("{name}:{number} is in btl_openib_if_exclude"));
            } else if config.if_include.is_empty() || names(&config.if_include) {
                match examine(&device, number, config, config.mtu.unwrap_or(values.mtu)) {
                    Ok(port) => ports.push(port),
                    Err(why) => self.skipped.push(format!("{name}:{number} {why}")),
                }
            }
        }
        if config.apm_ports {
            pair_up(&mut ports);
        }

        let unlisted = (!values.listed && config.warn_no_device_params_found).then(|| {
            format!(
                "{name} (vendor_id {:#x}, vendor_part_id {}) is in no device file, so it gets \
                 cautious values and may be slow; add it to a file of \
                 btl_openib_device_param_files, or set btl_openib_warn_no_device_params_found to 0",
                device.attributes.vendor_id, device.attributes.part_id,
            )
        });
        let selected = Selected {
            device,
            eager_rdma: config.use_eager_rdma.unwrap_or(values.use_eager_rdma)
                && config.max_eager_rdma > 0,
            relaxed_ordering: config.relaxed_ordering.unwrap_or_else(host::is_amd),
            max_inline: config.max_inline_data.unwrap_or(values.max_inline_data),
            queues: Vec::new(),
            ports,
            warnings: unlisted.into_iter().collect(),
        };
        (!selected.ports.is_empty()).then_some((selected, values))
    }

    fn open(&mut self, listed: &Listed) -> Result<(Arc<Device>, Values), String> {
        let whole = PortName { device: listed.name().into(), port: None };
        if self.config.if_exclude.contains(&whole) {
            return Err("is in btl_openib_if_exclude".into());
        }
        if listed.transport == Transport::Other {
            return Err("is not an InfiniBand, RoCE or iWARP device".into());
        }
        let device = listed.open().map_err(|error| {
            format!("cannot be opened ({error}; check the permissions of /dev/infiniband)")
        })?;
        let attributes = &device.attributes;
        self.ports.push((whole.device, attributes.ports));
        let values = self.files.lookup(attributes.vendor_id, attributes.part_id);
        if values.ignore_device {
            return Err("has ignore_device set in its device file".into());
        }
        Ok((device, values))
    }

    /// A sentence for each name in the two lists that matches nothing.
    fn unmatched_names(&self, listed: &[Listed]) -> Vec<String> {
        let present = listed.iter().map(Listed::name).collect::<Vec<_>>().join(", ");
        let unmatched = |list: &str, name: &PortName| {
            let why = match self.ports.iter().find(|(device, _)| *device == name.device) {
                Some(&(_, last)) if name.port > Some(last) => format!("its last port is {last}"),
                _ if listed.iter().any(|device| device.name() == name.device) => return None,
                _ => format!("the devices here are {present}"),
            };
            Some(format!("btl_openib_if_{list} names {name}, but {why}; correct the name"))
        };
        let included = self.config.if_include.iter().filter_map(|name| unmatched("include", name));
        let excluded = self.config.if_exclude.iter().filter_map(|name| unmatched("exclude", name));
        included.chain(excluded).collect()
    }

    fn nothing_usable(&self, mut causes: Vec<String>) -> Error {
        if !self.skipped.is_empty() || causes.is_empty() {
            causes.push(format!(
                "no active port can be used: {}; bring one up or change those settings (ibv_devinfo \
                 shows the ports)",
                self.skipped.join(", ")
            ));
        }
        Error::new(format_args!("{}, {OR_TCP}", causes.join("; ")))
    }
}

/// Checks a port and chooses its values. The error completes a sentence that begins with the port's
/// name.
fn examine(device: &Device, number: u8, config: &Config, mtu: u32) -> Result<SelectedPort, String> {
    let unanswered = |error| format!("cannot be queried ({error})");
    let attributes = device.port(number).map_err(unanswered)?;
    if !attributes.active {
        return Err("is down".into());
    }
    let gids = device.gids(number).map_err(unanswered)?;
    let gid = match config.gid_index {
        Some(index) => (gids.into_iter().find(|entry| entry.index == index))
            .ok_or_else(|| format!("has no GID at btl_openib_gid_index {index}"))?,
        None => best_gid(&gids).ok_or("has no GID (give its network interface an address)")?,
    };
    let table =
        (0..attributes.pkeys).filter_map(|index| Some((index, device.pkey(number, index).ok()?)));
    let (pkey_index, pkey) = match (best_pkey(table, config.pkey), config.pkey) {
        (Some(found), _) => found,
        (None, Some(wanted)) => {
            return Err(format!("is not in the partition of btl_openib_pkey {wanted:#x}"));
        }
        // iWARP has no table.
        (None, None) if attributes.link_layer == LinkLayer::Ethernet => (0, u16::MAX),
        (None, None) => return Err("is in no partition (ask the subnet manager's owner)".into()),
    };
    let traffic_class = config.traffic_class.unwrap_or_else(|| match gid.kind {
        GidKind::RoceV2 => host::traffic_class(device, number).unwrap_or(LOSSLESS_CLASS),
        GidKind::RoceV1 | GidKind::InfiniBand => 0,
    });
    let further_lids = (1 << attributes.lmc.min(7)) - 1;
    Ok(SelectedPort {
        number,
        attributes,
        mtu: Mtu::from_bytes(mtu.min(attributes.active_mtu.bytes()))
            .unwrap_or(attributes.active_mtu),
        gid,
        pkey,
        pkey_index,
        traffic_class,
        distance: host::distance(device),
        lmc_paths: config.apm_lmc.unwrap_or(u8::MAX).min(further_lids),
        alternate: None,
    })
}

/// On RoCE, version 2 comes before version 1. Within each, an address that can be routed beats a
/// link-local one, and then IPv4 beats IPv6.
fn best_gid(gids: &[GidEntry]) -> Option<GidEntry> {
    gids.iter().copied().min_by_key(|entry| {
        let ipv4 = Ipv6Addr::from(entry.gid.0).to_ipv4_mapped();
        let link_local = is_link_local(entry.gid.0);
        match entry.kind {
            GidKind::InfiniBand => (0, false, false),
            GidKind::RoceV2 => (1, link_local, ipv4.is_none()),
            GidKind::RoceV1 => (2, link_local, ipv4.is_none()),
        }
    })
}

/// The first partition of which the port is a full member, with its index. Failing that, the first
/// of which it is a limited one, as ports usually are where the subnet manager is the full one.
fn best_pkey(table: impl Iterator<Item = (u16, u16)>, wanted: Option<u16>) -> Option<(u16, u16)> {
    let mut limited = None;
    for (index, key) in table {
        let partition = key & !FULL_MEMBER;
        if partition != 0 && wanted.is_none_or(|wanted| wanted == partition) {
            if key & FULL_MEMBER != 0 {
                return Some((index, key));
            }
            limited.get_or_insert((index, key));
        }
    }
    limited
}

/// Gives each port of a device the next one as its alternate. A path to another port has no route
/// header, and keeps its P_Key's index.
fn pair_up(ports: &mut [SelectedPort]) {
    let mut ring: Vec<_> = ports.iter_mut().filter(|port| !port.attributes.needs_grh).collect();
    for index in 0..ring.len() {
        let (this, next) = (*ring[index], *ring[(index + 1) % ring.len()]);
        let suits = next.number != this.number
            && (next.pkey_index, next.pkey) == (this.pkey_index, this.pkey);
        ring[index].alternate = suits.then_some((next.number, next.attributes));
    }
}

/// The queues for all of `usable`, and the warnings about them.
fn choose_queues(
    config: &Config,
    usable: &[(Selected, Values)],
) -> Result<(Vec<Queue>, Vec<String>)> {
    let devices = || usable.iter().map(|(one, _)| &one.device);
    let mut filed = usable.iter().filter_map(|(one, values)| {
        values.receive_queues.as_ref().map(|(queues, place)| (one.device.name(), queues, place))
    });
    let (queues, source) = if let Some(queues) = &config.receive_queues {
        (queues.clone(), "btl_openib_receive_queues".into())
    } else if let Some((name, queues, place)) = filed.next() {
        if let Some((other, _, other_place)) = filed.find(|&(_, others, _)| others != queues) {
            return Err(Error::new(format_args!(
                "{name} ({place}) and {other} ({other_place}) have different receive_queues; set \
                 btl_openib_receive_queues for both, or leave one out with btl_openib_if_exclude"
            )));
        }
        (queues.clone(), format!("{place}: receive_queues"))
    } else {
        let per_peer = devices().any(|device| {
            device.transport == Transport::Iwarp || device.attributes.max_shared_queues == 0
        });
        (queues::default(&config.needs(), per_peer), "the default receive queues".into())
    };
    let warnings = queues::check(&queues, &config.needs()).map_err(|why| why.at(&source))?;
    for device in devices() {
        queues.iter().try_for_each(|queue| fits(queue, device)).map_err(|why| why.at(&source))?;
    }
    Ok((queues, warnings.iter().map(|warning| format!("{source}: {warning}")).collect()))
}

fn fits(queue: &Queue, device: &Device) -> Result<()> {
    let (name, limits) = (device.name(), &device.attributes);
    let shared = queue.sharing().is_some();
    let depth = if shared { limits.max_shared_depth } else { limits.max_queue_depth };
    let why = if queue.is_xrc() && !limits.xrc {
        format!("{name} has no XRC; write S in place of X")
    } else if shared && limits.max_shared_queues == 0 {
        format!("{name} has no shared receive queues; use P queues")
    } else if queue.capacity() > depth {
        format!("{name} has room for only {depth} buffers in a queue; set queues with a lower num")
    } else {
        return Ok(());
    };
    Err(Error::new(why).at(format_args!("queue \"{queue}\"")))
}
