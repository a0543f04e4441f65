fn main() -> std::process::ExitCode {
    onionbraid::cli::main()
}
