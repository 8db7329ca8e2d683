/// Built without huge pages, which would double the memory of each waiting caller.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    nomad_enrich::run()
}
