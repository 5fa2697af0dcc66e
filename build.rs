fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // protox is Rust, so that building needs no protoc.
    tonic_prost_build::configure()
        .btree_map(".")
        .compile_fds(protox::compile(["externalgrpc.proto"], ["proto"])?)?;
    Ok(())
}
