/// Each batch of signatures is verified in aligned buffers, whose memory glibc 2.36 cannot reuse once something
/// small has been put beside them. With many services, that takes twice as much as the daemon's own data.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    onionbraid::cli::main()
}
