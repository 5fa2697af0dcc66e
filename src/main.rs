#[tokio::main]
async fn main() -> std::process::ExitCode {
    nodeherd::cli::main().await
}
