//! Generates the gRPC types and services, without `protoc`.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;

/// Each set of descriptors, and its files.
const SETS: [(&str, &[&str]); 3] = [
    ("otlp", &["otlp/export.proto"]),
    ("descriptors", &["profiler/v1/profiler.proto"]),
    (
        "pyroscope",
        &[
            "pyroscope/querier.proto",
            "pyroscope/settings.proto",
            "pyroscope/capabilities.proto",
        ],
    ),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for (name, files) in SETS {
        let descriptors = protox::compile(files, ["proto"])?;
        std::fs::write(out.join(format!("{name}.bin")), descriptors.encode_to_vec())?;
        let mut messages = tonic_prost_build::Config::new();
        messages.enable_type_names();
        tonic_prost_build::configure()
            .btree_map(".")
            .build_client(false)
            .compile_fds_with_config(descriptors, messages)?;
    }
    Ok(())
}
