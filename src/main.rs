fn main() -> std::process::ExitCode {
    nomad_enrich::run()
}
