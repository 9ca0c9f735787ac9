fn main() -> std::process::ExitCode {
    clustercontroller::main()
}
