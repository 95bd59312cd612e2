// Reads `sequences`, which has a `Position` of `src/graph/training.rs` for each row.
fn input_of(row: u32) -> u32 {
    return u32(sequences[3u * row]);
}

fn target_of(row: u32) -> u32 {
    return u32(sequences[3u * row + 1u]);
}

fn weight_of(row: u32) -> f32 {
    return sequences[3u * row + 2u];
}
