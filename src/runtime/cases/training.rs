//! Cases for the ops that training adds.

use super::Case;
use crate::graph::Kind::{Full, Raw};
use crate::graph::training::{
    AdamW, AttentionGradient, Dropout, Form, NormGradient, Pace, Position, Product, Training,
};
use crate::graph::{Attention, Tensor};

impl Case {
    fn rows(&mut self, name: &str, rows: usize, columns: usize) -> Tensor {
        self.input(name, [1, 1, rows, columns], Full)
    }

    /// A tensor that the op writes, and whose old values it must not read.
    fn result(&mut self, name: &str, shape: [usize; 4]) -> Tensor {
        self.outputs.push(name.to_owned());
        self.graph.named(name, shape, Full)
    }

    /// A tensor that the op changes.
    fn changed(&mut self, name: &str, rows: usize, columns: usize) -> Tensor {
        self.outputs.push(name.to_owned());
        self.rows(name, rows, columns)
    }

    fn running(mut self, op: Training) -> Self {
        self.graph.train(op);
        self
    }

    /// Some tokens come twice, and some positions have no weight.
    fn sequences(&mut self, [batch, length]: [usize; 2], vocabulary: usize) -> Tensor {
        let position = |row: usize| Position {
            input: (row * row % vocabulary) as f32,
            target: (vocabulary - 1 - row * 37 % vocabulary) as f32,
            weight: [1.0, 0.1, 0.0][row % 3],
        };
        let positions: Vec<_> = (0..batch * length).map(position).collect();
        self.inputs.push(("sequences".to_owned(), bytemuck::cast_slice(&positions).to_vec()));
        self.graph.named("sequences", [batch, 1, length, 3], Raw)
    }

    /// `adds` gives the forms that can have them a bias and a residual.
    pub fn product(form: Form, [rows, depth, columns]: [usize; 3], adds: bool) -> Self {
        let mut case = Self::new(format!("product {form:?} {rows}x{depth}x{columns}, adds: {adds}"));
        if form == Form::LeftTransposed {
            let operands = [case.rows("left", depth, rows), case.rows("right", depth, columns)];
            let out = case.changed("out", rows, columns);
            return case.running(Training::Product(Product::new(form, operands, out)));
        }
        let [height, width] = if form == Form::Plain { [depth, columns] } else { [columns, depth] };
        let (left, right) = (case.rows("left", rows, depth), case.rows("right", height, width));
        let bias = adds.then(|| case.rows("bias", 1, columns));
        let residual = adds.then(|| case.rows("residual", rows, columns));
        let out = case.result("out", [1, 1, rows, columns]);
        case.running(Training::Product(Product { form, left, right, bias, residual, out }))
    }

    /// LayerNorm and its gradients.
    pub fn norm_gradient(rows: usize, width: usize, adds: bool) -> Self {
        let mut case = Self::new(format!("norm_gradient {rows}x{width}, adds: {adds}"));
        let ([x, upstream], epsilon) = (["x", "upstream"].map(|name| case.rows(name, rows, width)), 1e-6);
        let (vectors, plus) = (case.rows("vectors", 2, width), adds.then(|| case.rows("plus", rows, width)));
        let [normal, out] = ["normal", "out"].map(|name| case.result(name, [1, 1, rows, width]));
        let shares = case.result("shares", [rows.div_ceil(NormGradient::BLOCK_ROWS), 1, 2, width]);
        case.running(Training::Norm { x, vectors, epsilon, out: normal }).running(Training::NormGradient(
            NormGradient { x, vectors, epsilon, upstream, plus, out, shares },
        ))
    }

    /// Attention and its gradients. With no number of `keys`, it is causal self-attention.
    pub fn attention_gradient(
        [batch, queries]: [usize; 2],
        keys: Option<usize>,
        [heads, head_width]: [usize; 2],
    ) -> Self {
        let mut case = Self::new(format!(
            "attention_gradient {batch}x{queries} on {keys:?}, {heads} heads of {head_width}"
        ));
        let (width, causal) = (heads * head_width, keys.is_none());
        let mut pair = |name: &str, rows, parts: usize| {
            let shape = [batch, 1, rows, parts * width];
            [case.input(name, shape, Full), case.result(&format!("of {name}"), shape)]
        };
        let [query, of_query] = pair("query", queries, if causal { 3 } else { 1 });
        let [pairs, of_pairs] = keys.map_or([query, of_query], |keys| pair("pairs", keys, 2));
        let [keys, values] = [0, 1].map(|part| pairs.part(usize::from(causal) + part, width));
        let upstream = case.input("upstream", [batch, 1, queries, width], Full);
        let out = case.result("mixed", [batch, 1, queries, width]);
        let op = Attention { query: query.part(0, width), keys, values, heads, out };
        let gradient = AttentionGradient { op: op.clone(), causal, upstream, out: [of_query, of_pairs] };
        case.running(Training::Attention { op, causal }).running(Training::AttentionGradient(gradient))
    }

    /// GELU and its gradient.
    pub fn gelu(rows: usize, width: usize) -> Self {
        let mut case = Self::new(format!("gelu {rows}x{width}"));
        let [x, upstream] = ["x", "upstream"].map(|name| case.rows(name, rows, width));
        case.inputs[0].1.iter_mut().for_each(|x| *x = x.powi(3));
        let [hidden, out] = ["hidden", "out"].map(|name| case.result(name, [1, 1, rows, width]));
        case.running(Training::Gelu { x, upstream: None, out: hidden }).running(Training::Gelu {
            x,
            upstream: Some(upstream),
            out,
        })
    }

    pub fn dropout([batch, rows, width]: [usize; 3], whole_items: bool) -> Self {
        let mut case = Self::new(format!("dropout {batch}x{rows}x{width}, whole items: {whole_items}"));
        let shape = [batch, 1, rows, width];
        let (x, plus) = (case.input("x", shape, Full), whole_items.then(|| case.input("plus", shape, Full)));
        let (seeds, out) = (case.graph.named("seeds", [batch, 1, 1, 1], Raw), case.result("out", shape));
        case.running(Training::Dropout(Dropout { x, seeds, site: 7, rate: 0.25, whole_items, plus, out }))
            .with("seeds", &Vec::from_iter((0..batch).map(|item| (0xff_ffff - item) as f32)))
    }

    pub fn patches([batch, height, width]: [usize; 3], size: usize) -> Self {
        let mut case = Self::new(format!("patches {batch}x{height}x{width} by {size}"));
        let pixels = case.input("pixels", [batch, height, width, 3], Raw);
        let out = case.result("out", [batch, height / size, width / size, 3 * size * size]);
        case.running(Training::Patches { pixels, size, out })
    }

    /// The lookup, and the gradients of both its tables.
    pub fn lookup([batch, length, width]: [usize; 3], vocabulary: usize) -> Self {
        let mut case = Self::new(format!("lookup {batch}x{length}x{width} in {vocabulary}"));
        let (sequences, shape) = (case.sequences([batch, length], vocabulary), [batch, 1, length, width]);
        let (table, positions) =
            (case.changed("table", vocabulary, width), case.changed("positions", length + 2, width));
        let (upstream, out) = (case.input("upstream", shape, Full), case.result("out", shape));
        case.running(Training::Lookup { sequences, table, positions, out })
            .running(Training::LookupGradient { sequences, upstream, out: table })
            .running(Training::SumItems { x: upstream, rows: length, out: positions })
    }

    /// The gradients of a bias, and of the rows after a class token.
    pub fn sum_and_trim([batch, rows, width]: [usize; 3]) -> Self {
        let mut case = Self::new(format!("sum_items and trim_rows {batch}x{rows}x{width}"));
        let x = case.input("x", [batch, 1, rows, width], Full);
        let (sums, out) = (case.changed("sums", 1, width), case.result("out", [batch, 1, rows - 1, width]));
        case.running(Training::SumItems { x, rows: 1, out: sums }).running(Training::TrimRows { x, out })
    }

    pub fn cross_entropy(rows: usize, vocabulary: usize) -> Self {
        let mut case = Self::new(format!("cross_entropy {rows}x{vocabulary}"));
        let logits = case.rows("logits", rows, vocabulary);
        // The exponentials of these would overflow f32.
        case.inputs[0].1.iter_mut().for_each(|logit| *logit = 90.0 + 8.0 * *logit);
        let (sequences, out) =
            (case.sequences([1, rows], vocabulary), case.result("out", [1, 1, rows, vocabulary]));
        let losses = case.graph.named("losses", [1, 1, rows, 1], Raw);
        case.outputs.push("losses".to_owned());
        case.running(Training::CrossEntropy { logits, sequences, losses, out })
    }

    /// The first row is frozen.
    pub fn adam_w(rows: usize, columns: usize) -> Self {
        let mut case = Self::new(format!("adam_w {rows}x{columns}"));
        let [square, value, gradient, mean] =
            ["square", "value", "gradient", "mean"].map(|name| case.changed(name, rows, columns));
        case.inputs[0].1.iter_mut().for_each(|square| *square = square.abs());
        let pace = case.graph.named("pace", [1, 1, 1, 4], Raw);
        case.running(Training::AdamW(AdamW { pace, rows: 1..rows, value, gradient, mean, square }))
            .with("pace", &[Pace::new(2, 0.5, 3.0)])
    }

    /// One awkwardly sized case for each kernel of training, with its name. Training runs these before it trusts a GPU.
    pub fn training_families() -> Vec<(&'static str, Self)> {
        vec![
            ("dense layer", Self::product(Form::Plain, [37, 141, 21], true)),
            ("input gradient", Self::product(Form::RightTransposed, [37, 141, 21], true)),
            ("weight gradient", Self::product(Form::LeftTransposed, [37, 141, 21], false)),
            ("norm gradient", Self::norm_gradient(19, 96, true)),
            ("attention gradient", Self::attention_gradient([2, 67], None, [3, 32])),
            ("GELU", Self::gelu(5, 21)),
            ("dropout", Self::dropout([3, 5, 21], false)),
            ("patches", Self::patches([2, 11, 17], 5)),
            ("lookup", Self::lookup([3, 7, 20], 13)),
            ("sums of rows", Self::sum_and_trim([3, 47, 21])),
            ("cross-entropy", Self::cross_entropy(5, 1301)),
            ("AdamW", Self::adam_w(7, 21)),
        ]
    }
}
