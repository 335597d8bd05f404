//! Compiles the driver and the baseline programs.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-changed=../bpf");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("abi.h"), sanitizer_abi::c_header())?;
    for object in ["baseline", "payloads"] {
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("bpf/{object}.bpf.c"))
            .clang(env::var("CLANG").unwrap_or("clang".into()))
            .clang_args(["-Wall", "-Werror", "-I../bpf", &format!("-I{}", out.display())])
            .obj(out.join(format!("{object}.bpf.o")))
            .build()?;
    }
    Ok(())
}
