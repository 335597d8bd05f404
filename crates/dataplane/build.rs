//! Compiles the kernel programs, which the crate embeds.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const SOURCES: &str = "../../bpf";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("abi.h"), sanitizer_abi::c_header())?;

    // Left to merge the ends of the fast path's branches, clang passes their values on the stack.
    let keep_branches_apart = ["-mllvm", "-simplifycfg-sink-common=false"];
    let includes = [format!("-I{SOURCES}"), format!("-I{}", out.display())];
    let flags = ["-mcpu=v3", "-Wall", &includes[0], &includes[1]];
    let builder = |object| {
        let mut builder = libbpf_cargo::SkeletonBuilder::new();
        builder
            .source(format!("{SOURCES}/{object}.bpf.c"))
            .obj(out.join(format!("{object}.o")))
            .clang(env::var("CLANG").unwrap_or("clang".into()))
            .clang_args(flags.into_iter().chain(keep_branches_apart));
        builder
    };
    let built = builder("sanitizer").build_and_generate(out.join("sanitizer.skel.rs"));
    let others =
        ["egress", "ingress", "sent_in_test_run", "socket_filter", "tracking", "traffic_control"];
    built
        .and_then(|()| others.into_iter().try_for_each(|object| builder(object).build()))
        .map_err(|error| {
            eprintln!("{error:#}");
            "cannot compile the kernel program; it needs clang 14 or later, as `clang` or in $CLANG"
        })?;
    Ok(())
}
