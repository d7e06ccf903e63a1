//! How much memory there is, by each of the limits that can end a process or refuse it more.

use std::path::{Path, PathBuf};

use super::shm;

const CGROUPS: &str = "/sys/fs/cgroup";

/// What sets a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Machine,
    Cgroup,
    DevShm,
}

/// One limit, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Supply {
    pub source: Source,
    pub total: u64,
    /// What is free, or is a cache that the kernel can drop. Shared memory never is.
    pub available: u64,
}

/// The names of a memory cgroup's files and counts.
struct CgroupNames {
    limits: &'static [&'static str],
    usage: &'static str,
    caches: [&'static str; 2],
}

const VERSION_1: CgroupNames = CgroupNames {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    caches: ["total_inactive_file", "total_active_file"],
};

/// Past `memory.high` nobody is killed, but everybody is throttled.
const VERSION_2: CgroupNames = CgroupNames {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    caches: ["inactive_file", "active_file"],
};

/// The limits on this process, with that of `/dev/shm` if the memory `is_shared`.
pub(crate) fn supplies(is_shared: bool) -> Vec<Supply> {
    let machine = machine();
    let total = machine.map_or(u64::MAX, |machine| machine.total);
    let cgroups = cgroups(Path::new(CGROUPS), &text("/proc/self/cgroup"), total);
    let dev_shm = is_shared.then(shm::supply).flatten();
    machine.into_iter().chain(cgroups).chain(dev_shm).collect()
}

/// A file that is not there sets no limit.
fn text(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The number after `name`, in a text with one to a line.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut words = text.split_ascii_whitespace();
    words.find(|&word| word == name)?;
    words.next()?.parse().ok()
}

fn machine() -> Option<Supply> {
    let kib = text("/proc/meminfo");
    Some(Supply {
        source: Source::Machine,
        total: field(&kib, "MemTotal:")? << 10,
        available: field(&kib, "MemAvailable:")? << 10,
    })
}

/// The limits under `most` of the cgroups in `memberships` and of those above them. A container
/// may have its own cgroup mounted as the root, and then the directories below are not there.
fn cgroups(root: &Path, memberships: &str, most: u64) -> Vec<Supply> {
    let mut supplies = Vec::new();
    for (mount, path, names) in memberships
        .lines()
        .filter_map(|line| membership(root, line))
    {
        let dirs = path.ancestors().map(|ancestor| mount.join(ancestor));
        supplies.extend(dirs.filter_map(|dir| cgroup(&dir, names, most)));
    }
    supplies
}

/// Reads `number:controllers:/path`, if that hierarchy can limit memory.
fn membership<'l>(root: &Path, line: &'l str) -> Option<(PathBuf, &'l Path, &'static CgroupNames)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    if controllers.is_empty() {
        return Some((root.to_owned(), Path::new(path), &VERSION_2));
    }
    let has_memory = controllers.split(',').any(|name| name == "memory");
    has_memory.then(|| (root.join(controllers), Path::new(path), &VERSION_1))
}

fn cgroup(dir: &Path, names: &CgroupNames, most: u64) -> Option<Supply> {
    let number = |name: &&str| text(dir.join(name)).trim().parse::<u64>().ok();
    let total = names.limits.iter().filter_map(number).min()?;
    if total >= most {
        return None;
    }
    let stat = text(dir.join("memory.stat"));
    let caches = names.caches.iter().filter_map(|name| field(&stat, name));
    let used = number(&names.usage)?.saturating_sub(caches.sum());
    Some(Supply {
        source: Source::Cgroup,
        total,
        available: total.saturating_sub(used),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The totals and what is available, under these files.
    fn limits(memberships: &str, files: &[(&str, &str)]) -> Vec<(u64, u64)> {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, contents).unwrap();
        }
        let supplies = cgroups(root.path(), memberships, 1 << 30).into_iter();
        supplies.map(|it| (it.total, it.available)).collect()
    }

    #[test]
    fn every_limit_of_version_2_above_the_process_counts() {
        let stat = "anon 300\nfile 400\nshmem 250\ninactive_file 100\nactive_file 50\n";
        let files = [
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.high", "800\n"),
            ("pod/app/memory.current", "700\n"),
            ("pod/app/memory.stat", stat),
            ("pod/memory.max", "1000\n"),
            ("pod/memory.high", "max\n"),
            ("pod/memory.current", "1200\n"),
            ("other/memory.max", "5\n"),
        ];
        assert_eq!(limits("0::/pod/app\n", &files), [(800, 250), (1000, 0)]);
    }

    #[test]
    fn a_container_of_version_1_finds_its_limit_at_the_root() {
        let memberships = "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n";
        let mut files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "900\n"),
            (
                "memory/memory.stat",
                "inactive_file 1\ntotal_inactive_file 200\n",
            ),
        ];
        assert_eq!(limits(memberships, &files), [(1000, 300)]);
        files[0].1 = "9223372036854771712\n";
        assert_eq!(limits(memberships, &files), []);
    }
}
