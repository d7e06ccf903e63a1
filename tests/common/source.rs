//! What tests learn from the product's source.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// The names of the crash points under these directories of the project.
pub fn crash_points_in(dirs: &[&str]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for dir in dirs {
        collect(&Path::new(env!("CARGO_MANIFEST_DIR")).join(dir), &mut names);
    }
    assert!(!names.is_empty());
    names
}

fn collect(path: &Path, names: &mut BTreeSet<String>) {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        entries.for_each(|entry| collect(&entry.unwrap().path(), names));
    } else if path.extension().is_some_and(|it| it == "rs") {
        let source = fs::read_to_string(path).unwrap();
        let code = source.lines().filter(|line| !line.trim().starts_with("//"));
        for (_, rest) in code.filter_map(|line| line.split_once("crash_point!(\"")) {
            let name = rest.split('"').next().unwrap();
            assert!(names.insert(name.to_owned()), "{name} names two points");
        }
    }
}
