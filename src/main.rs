fn main() -> std::process::ExitCode {
    nodeherd::main()
}
