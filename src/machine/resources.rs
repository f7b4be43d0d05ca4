//! How much memory, disk and process room the machine has, and how much is left.

use std::fs;
use std::path::Path;

use nix::sys::statvfs::statvfs;
use nix::unistd::{SysconfVar, sysconf};

use super::files::{field, first_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    pub total: u64,
    pub free: u64,
}

/// A reading that failed is absent, which is not the same as zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources {
    pub cpus: Option<u64>,
    pub memory: Option<Capacity>,
    pub disk: Option<Capacity>,
    pub inodes: Option<Capacity>,
    pub pids: Option<Capacity>,
    /// Page size and total, in bytes.
    pub huge_pages: Vec<(u64, u64)>,
}

impl Resources {
    /// The disk is the one that holds the state directory, as the kubelet's is the one that holds its own.
    pub async fn read(state_dir: &Path) -> Resources {
        let nearest = state_dir.to_owned();
        let examine = move || nearest.ancestors().chain([Path::new(".")]).find_map(|directory| statvfs(directory).ok());
        let disk = crate::base::disk::run(state_dir, examine).await.ok().flatten();
        let capacity = |total, free, unit| Capacity { total: wide(total) * unit, free: wide(free) * unit };
        Resources {
            cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().and_then(|count| count.try_into().ok()),
            memory: memory(&first_of(&["/proc/meminfo"])),
            disk: disk.map(|disk| capacity(disk.blocks(), disk.blocks_available(), wide(disk.fragment_size()))),
            inodes: disk.map(|disk| capacity(disk.files(), disk.files_available(), 1)),
            pids: pids(),
            huge_pages: huge_pages(),
        }
    }
}

/// The widths of statvfs's fields depend on the platform.
fn wide(count: impl Into<u64>) -> u64 {
    count.into()
}

fn memory(meminfo: &str) -> Option<Capacity> {
    let bytes = |key| field(meminfo, key)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024);
    Some(Capacity { total: bytes("MemTotal:")?, free: bytes("MemAvailable:")? })
}

fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn pids() -> Option<Capacity> {
    let limit = |name| number(&Path::new("/proc/sys/kernel").join(name));
    let total = limit("pid_max")?.min(limit("threads-max")?);
    let tasks: u64 = first_of(&["/proc/loadavg"]).split([' ', '/']).nth(4)?.parse().ok()?;
    Some(Capacity { total, free: total.saturating_sub(tasks) })
}

fn huge_pages() -> Vec<(u64, u64)> {
    let pool = |entry: fs::DirEntry| {
        let kib: u64 = entry.file_name().to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        Some((kib * 1024, kib * 1024 * number(&entry.path().join("nr_hugepages"))?))
    };
    fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten().filter_map(pool).collect()
}
