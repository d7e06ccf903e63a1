//! Makes this package's build of `shmem-layout` use the atomics in `src/sync`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=loom_model");
    println!("cargo::rustc-check-cfg=cfg(feature, values(\"crash-points\"))");
}
