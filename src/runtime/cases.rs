//! Small graphs with seeded inputs, one for each kernel family. Tests, `doctor`, `tune` and benchmarks share them.

#[cfg(feature = "train")]
mod training;

use bytemuck::cast_slice;

use crate::graph::Kind::{self, Cache, Compact, Full, Raw};
use crate::graph::noise;
use crate::graph::sequence::{CURSORS, Cursor, NO_TOKEN, RECORDS, Record, SAMPLER, Sampler, State};
use crate::graph::{Activation, Graph, Linear, Norm, Op, Role, Tensor, Weight, Window};
use crate::nets::config::{Backbone, Pix2Seq, Positions, Projection, Stack};
use crate::nets::decoder::{self, Decoding, LOGITS};

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    pub graph: Graph,
    /// A graph that runs first, to fill the caches. The host cannot write them, since each executor has its own layout.
    pub setup: Option<Graph>,
    pub inputs: Vec<(String, Vec<f32>)>,
    pub outputs: Vec<String>,
    /// How many more times the graph runs after its first run.
    pub repeats: usize,
    /// How many of the first output's values must be NaN where activations are f16.
    pub overflowing: usize,
}

/// A product's window and epilogue.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub window: Option<Window>,
    pub activation: Activation,
    pub residual: bool,
    /// The output's height and width, where they are not the window's own.
    pub grid: Option<[usize; 2]>,
    /// How the input and the output are stored.
    pub kinds: [Kind; 2],
}

impl Product {
    pub const PLAIN: Self =
        Self { window: None, activation: Activation::None, residual: false, grid: None, kinds: [Compact; 2] };
}

pub const GREEDY: Sampler = Sampler {
    temperature: 0.0,
    top_p: 1.0,
    top_k: 0,
    seed: [0; 2],
    class_start: 0,
    class_end: 1,
    banned: NO_TOKEN,
};

/// Values in (-2, 2) that f16 holds exactly.
fn seeded(tensor: Tensor) -> Vec<f32> {
    noise(tensor.id as u32, tensor.values()).map(|value| (value * 1024.0).trunc() / 512.0).collect()
}

impl Case {
    fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    fn input(&mut self, name: &str, shape: [usize; 4], kind: Kind) -> Tensor {
        let tensor = self.graph.named(name, shape, kind);
        self.inputs.push((name.to_owned(), seeded(tensor)));
        tensor
    }

    fn output(mut self, tensor: Tensor) -> Self {
        self.graph.output("out", tensor);
        self.outputs.push("out".to_owned());
        self
    }

    /// Sets an input, in place of any earlier value.
    pub fn with<T: bytemuck::Pod>(mut self, name: &str, values: &[T]) -> Self {
        self.inputs.retain(|input| input.0 != name);
        self.inputs.push((name.to_owned(), cast_slice(values).to_vec()));
        self
    }

    pub fn matmul(shape: [usize; 4], columns: usize, product: Product) -> Self {
        let mut case = Self::new(format!("matmul {shape:?} to {columns}, {product:?}"));
        let x = case.input("x", shape, product.kinds[0]);
        let window = product.window.unwrap_or(Window::POINT);
        let weight = Weight::matrix("kernel".into(), &[window.size, window.size, x.channels], &[columns]);
        let residual =
            product.residual.then(|| case.input("residual", window.output(x, columns), product.kinds[1]));
        let linear = Linear { weight, bias: Weight::vector("bias".into(), columns) };
        let mut out = case.graph.matmul(x, linear).over(window).then(product.activation);
        if let Some(grid) = product.grid {
            out = out.on_grid(grid);
        }
        if let Some(residual) = residual {
            out = out.plus(residual);
        }
        let out = out.store(product.kinds[1]);
        case.output(out)
    }

    pub fn max_pool(shape: [usize; 4], before: [usize; 2]) -> Self {
        let mut case = Self::new(format!("max_pool {shape:?} after {before:?}"));
        let x = case.input("x", shape, Compact);
        let out = case.graph.max_pool(x, Window { before, ..Window::new(3, 2, 1) });
        case.output(out)
    }

    pub fn layer_norm(rows: usize, width: usize, kind: Kind) -> Self {
        let mut case = Self::new(format!("layer_norm {rows}x{width} to {kind:?}"));
        let x = case.input("x", [1, 1, rows, width], Full);
        let [gain, shift] = ["gamma", "beta"].map(|key| Weight::vector(key.into(), width));
        let out = case.graph.layer_norm(x, Norm { gain, shift, epsilon: 1e-6 }, kind);
        case.output(out)
    }

    pub fn add_rows([batch, rows, width]: [usize; 3], lead: usize) -> Self {
        let mut case = Self::new(format!("add_rows {batch}x{rows}x{width} after {lead}"));
        let x = case.input("x", [batch, 1, rows, width], Full);
        let table = case.input("table", [1, 1, lead + rows, width], Full);
        let out = case.graph.add_rows(x, table, Compact);
        case.output(out)
    }

    /// The keys and values lie side by side in one tensor.
    pub fn attention([batch, queries, keys]: [usize; 3], heads: usize, head_width: usize) -> Self {
        let mut case =
            Self::new(format!("attention {batch}x{queries}x{keys}, {heads} heads of {head_width}"));
        let width = heads * head_width;
        let query = case.input("query", [batch, 1, queries, width], Compact);
        let memory = case.input("memory", [batch, 1, keys, 2 * width], Compact);
        let out = case.graph.attention([query.whole(), memory.part(0, width), memory.part(1, width)], heads);
        case.output(out)
    }

    /// Each key's score is well above the last's, so every tile rescales; e^score itself would overflow.
    pub fn rising_attention() -> Self {
        let memory = (0..200 * 64).map(|i| if i % 64 < 32 { (i / 64) as f32 / 8.0 } else { (i % 7) as f32 });
        let query = (0..20 * 32).map(|i| [1.0f32, -1.0, 0.03125][i / 32 % 3]);
        Self::attention([1, 20, 200], 1, 32)
            .with("memory", &Vec::from_iter(memory))
            .with("query", &Vec::from_iter(query))
    }

    /// The first of two rows overflows f16 in one product, and must still show it after another and its ReLU.
    /// A compiler that assumes there are no NaNs may turn them into plausible numbers.
    pub fn overflow() -> Self {
        const WIDTH: usize = 256;
        let mut case = Self { overflowing: WIDTH, ..Self::new("an overflow".to_owned()) };
        let mut x = case.input("x", [1, 1, 2, WIDTH], Compact);
        case.inputs[0].1[..WIDTH].fill(60_000.0);
        for _ in 0..2 {
            let weight = Weight::matrix("kernel".into(), &[1, 1, WIDTH], &[WIDTH]);
            let linear = Linear { weight, bias: Weight::vector("bias".into(), WIDTH) };
            x = case.graph.matmul(x, linear).then(Activation::Relu).store(Compact);
        }
        case.output(x)
    }

    /// Passes of the decoder over a sequence that is all prompt, from `position` on, for as long as whole windows
    /// remain.
    pub fn decoder(stack: Stack, keys: usize, decoding: Decoding, position: usize) -> Self {
        const VOCABULARY: usize = 301;
        let model = Pix2Seq {
            image_size: [1, keys],
            backbone: Backbone::Patches(1),
            encoder: stack,
            decoder: stack,
            image_positions: Positions::SinCos,
            token_positions: Positions::SinCos,
            class_token: false,
            projection: Projection::Linear,
            shared_embedding: true,
            output_bias: true,
            vocabulary: VOCABULARY,
            max_length: decoding.length,
        };
        let mut case = Self::new(format!("decoder {stack:?}, {keys} keys, {decoding:?} from {position}"));
        case.graph = decoder::pass(&model, decoding);
        case.repeats = (decoding.length - 1 - position) / decoding.window - 1;
        case.outputs = vec![LOGITS.to_owned(), RECORDS.to_owned()];

        let mut setup = Graph::default();
        for &(cache, ref role) in &case.graph.tensors {
            let (Cache, Role::Named(name)) = (cache.kind, role) else { continue };
            let shape = [cache.batch, 1, cache.positions(), 2 * stack.width];
            let pairs = setup.named(&format!("pairs for {name}"), shape, Compact);
            let mut values = seeded(pairs);
            if name.starts_with("cache") {
                // What lies past the cursor must never be read.
                let sequences = values.chunks_mut(decoding.length * pairs.channels);
                sequences.for_each(|cache| cache[position * pairs.channels..].fill(f32::NAN));
            }
            case.inputs.push((format!("pairs for {name}"), values));
            let cache =
                setup.named(name, [cache.batch, cache.heads(), cache.positions(), cache.channels], Cache);
            setup.remember(pairs.whole(), cache, None);
        }
        case.setup = Some(setup);

        let token = |index: usize| Record::given((index * 37 % VOCABULARY) as u32);
        let records: Vec<_> = (0..decoding.sequences() * decoding.length).map(token).collect();
        let cursor =
            Cursor { position: position as u32, ..Cursor::new(decoding.length, decoding.length - 1) };
        case.with(RECORDS, &records)
            .with(CURSORS, &vec![cursor; decoding.sequences()])
            .with(SAMPLER, &[GREEDY])
    }

    /// One draw from each row of `logits`, with the row's index as its sample number.
    pub fn sample(logits: &[f32], vocabulary: usize, sampler: Sampler) -> Self {
        let sequences = logits.len() / vocabulary;
        let mut case = Self::new(format!("sample {sequences}x{vocabulary}, {sampler:?}"));
        let g = &mut case.graph;
        let state = State::new(g, sequences, 2);
        g.embed([state.records, state.cursors], 1, Weight::zeros(8, vocabulary), Weight::zeros(2, 8));
        let tensor = g.named(LOGITS, [sequences, 1, 1, vocabulary], Full);
        g.ops.push(Op::Sample(state.sample(tensor)));
        case.outputs.push(RECORDS.to_owned());
        let cursors: Vec<_> =
            (0..sequences as u32).map(|sample| Cursor { sample, ..Cursor::new(1, 1) }).collect();
        let records = vec![Record::default(); 2 * sequences];
        case.with(LOGITS, logits).with(RECORDS, &records).with(CURSORS, &cursors).with(SAMPLER, &[sampler])
    }

    /// One awkwardly sized case for each family of kernels, with the family's name. The driver check and `doctor` run
    /// these.
    pub fn families() -> Vec<(&'static str, Self)> {
        let convolution = Product {
            window: Some(Window::new(3, 1, 1)),
            activation: Activation::Relu,
            residual: true,
            ..Product::PLAIN
        };
        let stem = Product { window: Some(Window::new(7, 2, 3)), kinds: [Raw, Compact], ..Product::PLAIN };
        let stack = Stack { layers: 1, width: 64, hidden: 256, heads: 2 };
        let decoding = Decoding { images: 1, per_image: 2, length: 9, window: 1 };
        let nucleus = Sampler { temperature: 0.9, top_p: 0.4, class_start: 100, class_end: 200, ..GREEDY };
        vec![
            (
                "matrix product",
                Self::matmul(
                    [1, 1, 131, 264],
                    137,
                    Product { activation: Activation::Gelu, ..Product::PLAIN },
                ),
            ),
            ("convolution", Self::matmul([1, 13, 11, 24], 40, convolution)),
            ("first convolution", Self::matmul([1, 21, 18, 3], 16, stem)),
            ("max pool", Self::max_pool([1, 9, 8, 16], [1, 0])),
            ("layer norm", Self::layer_norm(5, 776, Compact)),
            ("position codes", Self::add_rows([2, 7, 24], 1)),
            ("attention", Self::attention([1, 67, 75], 2, 32)),
            ("attention, wide heads", Self::attention([1, 67, 75], 2, 64)),
            ("attention, rescaled", Self::rising_attention()),
            ("overflow", Self::overflow()),
            ("decoder step", Self::decoder(stack, 37, decoding, 6)),
            ("decoder window", Self::decoder(stack, 37, Decoding { window: 3, ..decoding }, 2)),
            (
                "sampling",
                Self::sample(&noise(1, 4 * 1500).map(|x| 8.0 * x).collect::<Vec<_>>(), 1500, nucleus),
            ),
        ]
    }
}
