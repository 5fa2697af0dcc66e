fn main() -> std::process::ExitCode {
    nodeherd::cli::main()
}
