fn main() -> Result<(), Box<dyn std::error::Error>> {
    for input in ["proto", "migrations"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // protox is Rust, so that building needs no protoc.
    tonic_prost_build::configure()
        .btree_map(".")
        .compile_fds(protox::compile(["externalgrpc.proto"], ["proto"])?)?;
    Ok(())
}
