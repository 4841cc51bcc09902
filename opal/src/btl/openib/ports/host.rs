//! What the host knows of a device and libibverbs does not: where it sits, and how it is set up.

use std::fs;
use std::path::{Path, PathBuf};

use crate::verbs::Device;

/// The distance within a NUMA node, which also stands for one that is not known.
const LOCAL: u8 = 10;

/// The least NUMA distance between a device and the CPUs that this thread may use.
pub(super) fn distance(device: &Device) -> u8 {
    distance_from(device.directory(), &crate::cpus::allowed()).unwrap_or(LOCAL)
}

fn distance_from(device: &Path, cpus: &[usize]) -> Option<u8> {
    let read = |file: PathBuf| fs::read_to_string(file).ok();
    // A device that is on no node has -1.
    let home: u32 = read(device.join("device/numa_node"))?.trim().parse().ok()?;
    let all = device.ancestors().nth(3)?.join("devices/system/node");
    let number =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok();
    let mut nodes: Vec<u32> = fs::read_dir(&all).ok()?.flatten().filter_map(number).collect();
    nodes.sort_unstable();
    let is_ours = |node: &u32| {
        let mask = read(all.join(format!("node{node}/cpumap"))).unwrap_or_default();
        let digits: Vec<u32> = mask.chars().rev().filter_map(|digit| digit.to_digit(16)).collect();
        cpus.iter().any(|cpu| digits.get(cpu / 4).is_some_and(|bits| bits >> (cpu % 4) & 1 == 1))
    };
    // The row has a distance for each node, in the order of the nodes.
    let row = read(all.join(format!("node{home}/distance")))?;
    let ours = nodes.iter().zip(row.split_whitespace()).filter(|(node, _)| is_ours(node));
    ours.filter_map(|(_, distance)| distance.parse().ok()).min()
}

/// The class that the administrator has given all of a port's traffic, as NVIDIA's driver allows.
pub(super) fn traffic_class(device: &Device, port: u8) -> Option<u8> {
    let rules = fs::read_to_string(device.directory().join(format!("tc/{port}/traffic_class")));
    rules.ok()?.lines().find_map(|rule| rule.strip_prefix("Global tclass=")?.trim().parse().ok())
}

/// AMD's processors take a device's writes at the full rate only with relaxed ordering.
pub(super) fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        let name = std::arch::x86_64::__cpuid(0);
        [name.ebx, name.edx, name.ecx].map(u32::to_le_bytes).as_flattened() == b"AuthenticAMD"
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_as_far_as_the_nearest_of_the_cpus() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        };
        for (node, mask) in [(0, "00,00000003"), (2, "00,ff000000"), (10, "42,00000000")] {
            write(&format!("devices/system/node/node{node}/cpumap"), mask);
        }
        write("devices/system/node/node2/distance", "12 10 32");
        write("devices/system/node/online", "0,2,10");
        write("class/infiniband/a/device/numa_node", "2");
        write("class/infiniband/b/device/numa_node", "-1");
        let [a, b] = ["a", "b"].map(|name| root.path().join("class/infiniband").join(name));
        let cpus: [&[usize]; 5] = [&[1], &[24], &[33, 38], &[0, 38], &[32, 500]];
        let expected = [Some(12), Some(10), Some(32), Some(12), None];
        assert_eq!(cpus.map(|cpus| distance_from(&a, cpus)), expected);
        assert_eq!(distance_from(&b, &[0]), None);
    }
}
