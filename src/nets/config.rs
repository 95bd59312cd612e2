//! The sizes and options of each net.

/// The longest side of a model's input, in pixels.
pub const MAX_SIDE: usize = 4096;

/// A stack of transformer layers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stack {
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResNet {
    /// Bottlenecks in each group.
    pub groups: Vec<usize>,
    /// Channels of the stem; 64 at the standard width.
    pub width: usize,
}

impl ResNet {
    pub fn of_depth(depth: usize) -> Option<Self> {
        let groups = match depth {
            50 => [3, 4, 6, 3],
            101 => [3, 4, 23, 3],
            152 => [3, 8, 36, 3],
            200 => [3, 24, 36, 3],
            _ => return None,
        };
        Some(Self { groups: groups.to_vec(), width: 64 })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Backbone {
    Resnet(ResNet),
    /// A ViT's patch size.
    Patches(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Positions {
    SinCos,
    Learned,
}

/// What follows the projection from the encoder's width to the decoder's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Projection {
    Linear,
    /// Position codes.
    LinearP,
    /// Position codes and an MLP.
    Mlp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pix2Seq {
    /// Height and width.
    pub image_size: [usize; 2],
    pub backbone: Backbone,
    pub encoder: Stack,
    pub decoder: Stack,
    pub image_positions: Positions,
    pub token_positions: Positions,
    pub class_token: bool,
    pub projection: Projection,
    pub shared_embedding: bool,
    pub output_bias: bool,
    pub vocabulary: usize,
    /// The longest prompt and output together.
    pub max_length: usize,
}

impl Pix2Seq {
    /// The input's pixels from one cell of the [`grid`](Self::grid) to the next.
    pub fn cell_side(&self) -> usize {
        match &self.backbone {
            Backbone::Resnet(resnet) => 2 << resnet.groups.len(),
            Backbone::Patches(size) => *size,
        }
    }

    /// Rows and columns of cells that the backbone makes.
    pub fn grid(&self) -> [usize; 2] {
        self.image_size.map(|side| match &self.backbone {
            Backbone::Resnet(_) => side.div_ceil(self.cell_side()),
            Backbone::Patches(_) => side / self.cell_side(),
        })
    }

    /// The length of the encoder's output, the *memory* that the decoder's cross-attention reads.
    pub fn memory_tokens(&self) -> usize {
        self.grid().iter().product::<usize>() + usize::from(self.class_token)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Detr {
    pub resnet: ResNet,
    pub encoder: Stack,
    pub decoder: Stack,
    pub queries: usize,
    /// The number of classes, not counting "no object".
    pub classes: usize,
    pub resize: Resize,
    /// The `[height, width]` that the resized picture is padded to, below and to the right.
    pub padded: Option<[usize; 2]>,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

/// How DETR resizes a picture, in the words of transformers' `size`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resize {
    /// The shorter side becomes `shortest_edge`, unless the longer would then pass `longest_edge`.
    Edges { shortest_edge: usize, longest_edge: usize },
    /// As large as fits, in proportion.
    Within { max_height: usize, max_width: usize },
    /// Stretched.
    Exact { height: usize, width: usize },
    /// The picture keeps its size.
    Never {},
}

impl Detr {
    /// `[height, width]` of a usual photo's input, for which kernels are chosen.
    pub fn typical_size(&self) -> [usize; 2] {
        match self.resize {
            Resize::Edges { shortest_edge, .. } => [shortest_edge, shortest_edge * 4 / 3],
            _ => self.large_size(),
        }
    }

    pub(super) fn large_size(&self) -> [usize; 2] {
        match self.resize {
            Resize::Edges { shortest_edge: height, longest_edge: width }
            | Resize::Within { max_height: height, max_width: width }
            | Resize::Exact { height, width } => [height, width],
            Resize::Never {} => self.padded.unwrap_or([800, 1333]),
        }
    }
}
