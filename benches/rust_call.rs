//! The Rust side of `benches/python_call.py`. For each number on stdin, it makes that many calls on a picture, and prints
//! their times in seconds.

use std::time::Instant;

use pix2seq_wgpu::{Device, Model, ModelFile, Options, Precision, picture};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo bench` passes only `--bench`.
    let Some(path) = std::env::args().skip(1).find(|argument| argument != "--bench") else { return Ok(()) };
    let (picture, options) = (picture::open(path)?, Options::default());
    let model = Model::new(ModelFile::shapes(), &Device::cpu(), Precision::Auto)?;
    for line in std::io::stdin().lines() {
        let mut times = vec![];
        for _ in 0..line?.parse()? {
            let start = Instant::now();
            model.predict(&picture, &options)?;
            times.push(start.elapsed().as_secs_f64());
        }
        println!("{times:?}");
    }
    Ok(())
}
