//! What this build has, and what this host offers it.

/// The versions of this build, each after its JSON key and its title.
pub fn versions() -> [(&'static str, &'static str, String); 6] {
    let prefix = opal::mca::installed_prefix().map(|prefix| prefix.display().to_string());
    [
        ("skein", "Skein MPI", env!("CARGO_PKG_VERSION").into()),
        ("mpi", "MPI", "5.0".into()),
        ("openshmem", "OpenSHMEM", "1.5".into()),
        ("snapshot_format", "Snapshot format", crate::sstore::VERSION.to_string()),
        ("architecture", "Architecture", std::env::consts::ARCH.into()),
        ("prefix", "Prefix", prefix.unwrap_or_else(|| "none".into())),
    ]
}

/// Each framework, with its job and its components.
pub fn components() -> [(&'static str, &'static str, Vec<&'static str>); 5] {
    let verbs = cfg!(feature = "verbs").then_some("openib");
    let schedulers = ["slurm", "pbs", "lsf", "sge", "alps", "loadleveler", "cobalt", "hostfile"];
    [
        ("btl", "transports", ["self", "sm", "tcp"].into_iter().chain(verbs).collect()),
        ("ras", "allocation", schedulers.into()),
        ("plm", "launch on other hosts", vec!["ssh", "slurm"]),
        ("oob", "control channel", vec!["tcp", "ud"]),
        ("crs", "how a rank is saved", vec!["named", "whole"]),
    ]
}

/// An address of an interface, or a port of a verbs device.
#[derive(miniserde::Serialize)]
pub struct Device {
    pub name: String,
    pub transport: &'static str,
    pub active: bool,
    pub detail: String,
}

pub fn devices() -> Vec<Device> {
    let interface = |(name, detail, active)| Device { name, transport: "tcp", active, detail };
    let interfaces = opal::net::addresses().unwrap_or_default().into_iter().map(interface);
    #[cfg(feature = "verbs")]
    let interfaces = ports().into_iter().chain(interfaces);
    interfaces.collect()
}

#[cfg(feature = "verbs")]
fn ports() -> Vec<Device> {
    let listed = opal::verbs::Verbs::load().and_then(|verbs| verbs.list()).unwrap_or_default();
    let mut ports = Vec::new();
    let mut add = |name, outcome: std::io::Result<(bool, String)>| {
        let (active, detail) =
            outcome.unwrap_or_else(|error| (false, format!("unusable: {error}")));
        ports.push(Device { name, transport: "openib", active, detail });
    };
    for listed in listed {
        let device = match listed.open() {
            Ok(device) => device,
            Err(error) => {
                add(listed.name().into(), Err(error));
                continue;
            }
        };
        for number in 1..=device.attributes.ports {
            let described = device.port(number).map(|port| {
                let (link, rate, mtu) = (port.link_layer, port.megabits, port.active_mtu.bytes());
                (port.active, format!("{link:?}, {rate} Mbit/s, MTU {mtu}"))
            });
            add(format!("{}:{number}", device.name()), described);
        }
    }
    ports
}
