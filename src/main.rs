fn main() -> std::process::ExitCode {
    kube_node_agent::main()
}
