fn main() -> std::process::ExitCode {
    podfence::main()
}
