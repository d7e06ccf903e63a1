//! Copies the shipped source to `OUT_DIR`, fitted to the modelled machine and with its flaws.

mod edit;
mod flaws;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use edit::Sources;

const TREES: [&str; 2] = ["shmem-layout/src", "src"];
/// These lie above the public API, and have no part in any shared protocol.
const LEFT_OUT: [&str; 3] = ["src/kv", "src/archive", "src/replica"];

/// Constants that get smaller values, to keep executions short: the place, the name and the value.
const CONSTANTS: &[(&str, &str, &str)] = &[
    // A spin only repeats a load, which the search does anyway.
    ("src/run", "SPINS", "0"),
    ("src/run", "YIELDS", "0"),
    ("shmem-layout", "MAX_USAGE", "1"),
    // Tags then meet in one partition and in few chains.
    ("shmem-layout", "PARTITIONS", "1"),
    ("shmem-layout", "QUEUE_LENGTH", "2"),
    // Every old version then looks for a dead one to replace.
    ("shmem-layout", "SWEEP_FROM", "0"),
    // These only shrink the segment, which is copied for each execution.
    ("shmem-layout", "HUGE_PAGE", "PAGE_SIZE"),
    ("shmem-layout", "LEVEL_CELLS", "1"),
    ("shmem-layout", "VICTIM_CELLS", "8"),
    ("shmem-layout/src/staging.rs", "WORDS", "16"),
    ("shmem-layout", "BUCKETS", "16"),
    ("shmem-layout/src/recording.rs", "CELLS", "2"),
];

/// Text that is always replaced: the place, the shipped text and its replacement.
const FITTINGS: &[(&str, &str, &str)] = &[
    ("shmem-layout/src/lib.rs", "pub mod sync;", ""),
    ("src/lib.rs", "pub mod kv;", ""),
    (
        "src/sys",
        "fn read_ns(clock: ClockId) -> u64 «{»",
        "{ return shmem_layout::machine::now().as_nanos() as u64;",
    ),
    (
        "src/sys",
        "fn token() -> u64 «{»",
        "{ return shmem_layout::machine::thread_token();",
    ),
    // There are no maps, and the look at a relation's first page would only widen the search.
    (
        "src/api",
        "fn refuse_to_truncate_a_map(&self, relation: &Relation, pages: u64) -> Result<()> «{»",
        "{ return Ok(());",
    ),
    // A thread of the host's would outlive the execution, so no idle slot is kept.
    (
        "src/api",
        "fn start_sweeper(self: &Arc<Self>) -> bool «{»",
        "{ return false;",
    ),
    // No role is ever started from this executable, so their code need not be compiled.
    (
        "src/group",
        "#[unsafe(link_section = \".init_array.00101\")] #[used]",
        "",
    ),
    // So that a pool this small has writes of more than one page.
    (
        "src/writeback",
        ".min(«me.segment.pool().frames() / divisor»)",
        "usize::MAX",
    ),
    // A pool, a ring and WAL files that are small enough to fill.
    ("src/settings", "\"pool_size\", Size(«512 * KIB»", "KIB"),
    ("src/settings", "\"max_pool_size\", Size(«512 * KIB»", "KIB"),
    ("src/settings", "\"wal_buffer_size\", Size(«MIB»", "KIB"),
    (
        "src/settings",
        "\"wal_segment_size\", Size(«64 * KIB»",
        "KIB",
    ),
    ("src/files", "(«1 << 16»..=1 << 30)", "1 << 12"),
];

fn main() {
    println!("cargo::rustc-cfg=feature=\"lab\"");
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
    let root = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("..");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());

    let mut sources = Sources::default();
    for tree in TREES {
        println!("cargo::rerun-if-changed=../{tree}");
        sources.read(&root, tree, &LEFT_OUT);
    }
    for (place, name, value) in CONSTANTS {
        sources.set_constant(place, name, value);
    }
    for (place, shipped, fitted) in FITTINGS {
        sources.replace(place, shipped, fitted);
    }
    let mut names = BTreeSet::new();
    for flaw in flaws::FLAWS {
        names.insert(flaw.name);
        let switch = format!("crate::machine::Flaw::{}.is_on()", flaw.name);
        for (place, shipped, broken) in flaw.edits {
            sources.offer(place, shipped, &switch, broken);
        }
    }
    for (path, text) in sources.finish() {
        write_if_changed(&out.join(&path), &fit_to_machine(&path, &text));
    }

    let variants = Vec::from_iter(names).join(", ");
    let flaw = format!(
        "/// One way to get a protocol wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Flaw {{
            /// The orderings in this file are weaker than written.
            Weakened(&'static str, Weakness),
            {variants}
        }}"
    );
    write_if_changed(&out.join("flaw.rs"), &flaw);
}

/// The changes that are made to every file. None moves a line.
fn fit_to_machine(path: &str, text: &str) -> String {
    let mut text = redirect_std(text)
        .replace("cfg(test)", "cfg(false)")
        // Models call what the layers keep to themselves.
        .replace("pub(super)", "pub(crate)")
        .replace("\nmod ", "\npub(crate) mod ");
    // A killed process cleans up nothing but what the kernel would.
    if !path.starts_with("src/sys/") && !path.starts_with("src/io/") {
        let drop = "fn drop(&mut self) {";
        text = text.replace(
            drop,
            &format!("{drop} if std::thread::panicking() {{ return; }}"),
        );
    }
    if path == "shmem-layout/src/counters.rs" {
        text = text.replace("crate::sync::", "crate::sync::plain::");
    }
    if path.ends_with("src/lib.rs") {
        // It is included in a crate's root, and is linted where it is shipped.
        let allow = "#[allow(warnings, unused, clippy::all, clippy::restriction)]";
        text = text.replace("//!", "//");
        for item in ["pub(crate) mod ", "pub mod ", "pub use "] {
            text = text.replace(&format!("\n{item}"), &format!("\n{allow} {item}"));
        }
    }
    text
}

fn redirect_std(text: &str) -> String {
    let redirect = |piece: &str| match piece.strip_suffix("std::") {
        Some(before) if !before.ends_with(|last: char| last.is_alphanumeric() || last == ':') => {
            format!("{before}crate::modelled_std::")
        }
        _ => piece.to_owned(),
    };
    text.split_inclusive("std::").map(redirect).collect()
}

/// Cargo goes by a file's time, so one that is as it was is left alone.
fn write_if_changed(path: &Path, text: &str) {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
