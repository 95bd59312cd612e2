//! Times each kernel and variant at the published models' shapes, on the best adapter.
//! `cargo bench --features bench -- TEXT` keeps the cases whose names have that text.

fn main() -> pix2seq_wgpu::Result<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    pix2seq_wgpu::diagnostics::print_kernel_times(&filter)
}
