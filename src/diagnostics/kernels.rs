//! What `benches/kernels.rs` runs. It is here because it needs the executor itself.

use std::sync::Arc;

use crate::gpu::{self, Timing, lower::Target};
use crate::graph::Activation::{Gelu, Relu};
use crate::graph::Kind::{Compact, Full, Raw};
use crate::graph::Window;
use crate::graph::sequence::Sampler;
use crate::graph::{Generated, noise};
use crate::nets::config::Stack;
use crate::nets::decoder::Decoding;
use crate::runtime::Executor;
use crate::runtime::cases::{Case, GREEDY, Product};
use crate::{Device, DeviceChoice, Result};

fn cases() -> Vec<(&'static str, Case)> {
    let convolution = |size, stride| Product {
        window: Some(Window::new(size, stride, size / 2)),
        activation: Relu,
        ..Product::PLAIN
    };
    let stream = Product { residual: true, kinds: [Compact, Full], ..Product::PLAIN };
    let step = |width, heads, keys, images, window| {
        let stack = Stack { layers: 1, width, hidden: 4 * width, heads };
        Case::decoder(stack, keys, Decoding { images, per_image: 1, length: 251 + window, window }, 250)
    };
    let sample = |vocabulary| {
        let logits: Vec<_> = noise(0, vocabulary).map(|x| 8.0 * x).collect();
        Case::sample(&logits, vocabulary, Sampler { temperature: 1.0, top_p: 0.4, ..GREEDY })
    };
    vec![
        (
            "resnet stem",
            Case::matmul([1, 640, 640, 3], 64, Product { kinds: [Raw, Compact], ..convolution(7, 2) }),
        ),
        ("resnet pool", Case::max_pool([1, 320, 320, 64], [0, 0])),
        ("resnet first 3x3", Case::matmul([1, 160, 160, 64], 64, convolution(3, 1))),
        ("resnet last 3x3", Case::matmul([1, 20, 20, 512], 512, convolution(3, 1))),
        ("resnet 1x1", Case::matmul([1, 40, 40, 256], 1024, Product { residual: true, ..convolution(1, 1) })),
        ("resnet attention", Case::attention([1, 400, 400], 8, 32)),
        ("resnet step", step(256, 8, 400, 1, 1)),
        ("resnet step, window 8", step(256, 8, 400, 1, 8)),
        ("resnet step, batch 32, window 4", step(256, 8, 400, 32, 4)),
        ("resnet sample", sample(3000)),
        ("vit-b norm", Case::layer_norm(1600, 768, Compact)),
        ("vit-b positions", Case::add_rows([1, 1600, 768], 0)),
        (
            "vit-b MLP up",
            Case::matmul([1, 1, 1600, 768], 3072, Product { activation: Gelu, ..Product::PLAIN }),
        ),
        ("vit-b MLP down", Case::matmul([1, 1, 1600, 3072], 768, stream)),
        ("vit-b attention", Case::attention([1, 1600, 1600], 12, 64)),
        ("vit-b step", step(512, 16, 1600, 1, 1)),
        ("vit-b step, window 8", step(512, 16, 1600, 1, 8)),
        ("vit-b step, batch 32, window 4", step(512, 16, 1600, 32, 4)),
        ("multitask sample", sample(35_000)),
    ]
}

/// Each launch's shortest time over `runs` runs. Inputs are rewritten for each, which also resets a decoder's cursors.
async fn time(case: &Case, executor: &Executor, runs: usize) -> Result<Vec<Timing>> {
    let (mut program, mut best) = (case.load(executor).await?, Vec::<Timing>::new());
    for _ in 0..runs {
        case.inputs.iter().for_each(|(name, values)| program.write(name, 0, values));
        let mut timings = program.gpu_mut().expect("a GPU").profile().await?;
        timings
            .iter_mut()
            .zip(&best)
            .for_each(|(timing, best)| timing.seconds = timing.seconds.min(best.seconds));
        best = timings;
    }
    Ok(best)
}

fn print(name: &str, timings: &[Timing]) {
    let seconds: f64 = timings.iter().map(|timing| timing.seconds).sum();
    let [flops, bytes] = timings
        .iter()
        .fold([0, 0], |[flops, bytes], timing| [flops + timing.launch.flops, bytes + timing.launch.bytes]);
    println!(
        "{:>11.1} {:>9.1} {:>8.1}  {name}",
        1e6 * seconds,
        flops as f64 / seconds / 1e9,
        bytes as f64 / seconds / 1e9
    );
}

/// Times the cases whose names contain `filter`.
pub fn print_kernel_times(filter: &str) -> Result<()> {
    let device = pollster::block_on(Device::open_async(DeviceChoice::Gpu))?;
    let (gpu, target) = device.target(true).expect("a GPU");
    let (runs, remark) =
        if device.is_software() { (2, "; these times say nothing about a GPU") } else { (20, "") };
    println!("{device}, f16{remark}\n         µs   GFLOP/s     GB/s");

    for (name, case) in cases().iter().filter(|(name, _)| name.contains(filter)) {
        let executor = |forced| {
            Executor::Gpu(gpu::Executor::new(
                gpu.clone(),
                Target { forced, ..target.clone() },
                Arc::new(Generated),
            ))
        };
        let timings = pollster::block_on(time(case, &executor(vec![]), runs))?;
        print(name, &timings);
        if timings.len() > 1 {
            timings.chunks(1).for_each(|one| {
                print(&format!("  {} {}", one[0].launch.kernel.shader, one[0].launch.label), one)
            });
        }
        for variant in
            case.variants(&target)?.into_iter().filter(|variant| variant.is_step() == name.contains("step"))
        {
            print(
                &format!("  as {variant}"),
                &pollster::block_on(time(case, &executor(vec![variant]), runs))?,
            );
        }
    }
    Ok(())
}
