//! ResNet with bottleneck blocks, for Pix2Seq and DETR alike.

use super::config::ResNet;
use crate::graph::Activation::Relu;
use crate::graph::Kind::Compact;
use crate::graph::{Graph, Linear, Tensor, Window};

/// Which convolution of the network; each model has its own names for them.
#[derive(Clone, Copy)]
pub enum Site {
    Stem,
    Shortcut { group: usize },
    Block { group: usize, block: usize, index: usize },
}

/// How the stem's max pool pads.
#[derive(Clone, Copy)]
pub enum Pooling {
    /// TensorFlow's SAME: a side of even length is padded only at its end.
    Same,
    Symmetric,
}

/// The image is treated as if zeros extended it to the height and width `padded`.
/// `convolution(site, [size, inputs, outputs])` gives a kernel with its BatchNorm folded in.
pub fn resnet(
    g: &mut Graph,
    image: Tensor,
    padded: [usize; 2],
    config: &ResNet,
    pooling: Pooling,
    convolution: impl Fn(Site, [usize; 3]) -> Linear,
) -> Tensor {
    let stem = convolution(Site::Stem, [7, 3, config.width]);
    let grid = padded.map(|side| side.div_ceil(2));
    let x = g.matmul(image, stem).over(Window::new(7, 2, 3)).on_grid(grid).then(Relu).store(Compact); // [H/2, W/2, 64]
    let before = match pooling {
        Pooling::Same => [x.height % 2, x.width % 2],
        Pooling::Symmetric => [1, 1],
    };
    let mut x = g.max_pool(x, Window { before, ..Window::new(3, 2, 1) }); // [H/4, W/4, 64]

    for (group, &blocks) in config.groups.iter().enumerate() {
        let (narrow, wide) = (config.width << group, (4 * config.width) << group);
        for block in 0..blocks {
            let stride = if group > 0 && block == 0 { 2 } else { 1 };
            let layer = |index, shape| convolution(Site::Block { group, block, index }, shape);
            let y = g.matmul(x, layer(0, [1, x.channels, narrow])).then(Relu).store(Compact);
            let window = Window::new(3, stride, 1);
            let y = g.matmul(y, layer(1, [3, narrow, narrow])).over(window).then(Relu).store(Compact);
            if block == 0 {
                let shortcut = convolution(Site::Shortcut { group }, [1, x.channels, wide]);
                x = g.matmul(x, shortcut).over(Window::new(1, stride, 0)).store(Compact);
            }
            x = g.matmul(y, layer(2, [1, narrow, wide])).plus(x).then(Relu).store(Compact);
        }
    }
    x
}
