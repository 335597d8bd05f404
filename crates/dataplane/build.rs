//! Compiles the kernel programs, and embeds them in skeletons.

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
    let include = format!("-I{}", out.display());
    for object in ["sanitizer", "traffic_control"] {
        libbpf_cargo::SkeletonBuilder::new()
        .source(format!("{SOURCES}/{object}.bpf.c"))
        .clang(env::var("CLANG").unwrap_or("clang".into()))
        .clang_args(["-mcpu=v3", "-Wall", &include].into_iter().chain(keep_branches_apart))
        .build_and_generate(out.join(format!("{object}.skel.rs")))
        .map_err(|error| {
            eprintln!("{error:#}");
            "cannot compile the kernel program; it needs clang 14 or later, as `clang` or in $CLANG"
        })?;
    }
    Ok(())
}
