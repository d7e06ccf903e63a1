//! Compiles the adapters of the peers that are switched on, and links their system libraries.

fn main() {
    println!("cargo::rerun-if-changed=native");
    for (feature, library) in [("berkeley", "db"), ("rocksdb", "rocksdb")] {
        if std::env::var_os(format!("CARGO_FEATURE_{}", feature.to_uppercase())).is_some() {
            cc::Build::new()
                .cpp(true)
                .std("c++17")
                .define("NDEBUG", None)
                .files([format!("native/{feature}.cc")])
                .compile(&format!("{feature}_adapter"));
            println!("cargo::rustc-link-lib={library}");
        }
    }
    if cfg!(any(feature = "berkeley", feature = "rocksdb")) {
        cc::Build::new()
            .cpp(true)
            .std("c++17")
            .file("native/peer.cc")
            .compile("peer");
    }
}
