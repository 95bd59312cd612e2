//! Where the decoder looked.

/// The decoder's cross-attention for each of some tokens, from [`Model::attention`](crate::Model::attention).
///
/// The maps share a grid of cells over the model's input. It starts at the picture's top left corner, and goes on over
/// any padding below or to the right.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttentionMaps {
    /// Cells across the grid.
    pub columns: usize,
    /// Cells down the grid.
    pub rows: usize,
    /// A cell's `[width, height]`, in the picture's pixels.
    pub cell_size: [f32; 2],
    /// One for each token, in order.
    pub maps: Vec<AttentionMap>,
}

/// Where the decoder looked while it chose one token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttentionMap {
    /// The token that it chose.
    pub token: u32,
    /// That token's text, as [`ModelFile::spell`](crate::ModelFile::spell) gives it.
    pub text: String,
    /// Each cell's weight, row by row, averaged over all layers and heads. They add up to 1, less the share of the
    /// encoder's class token in a model that has one.
    pub weights: Vec<f32>,
}
