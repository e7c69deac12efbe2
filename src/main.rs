fn main() -> std::process::ExitCode {
    hullctl::cli::main()
}
