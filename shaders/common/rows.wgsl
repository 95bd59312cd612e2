// What the decoder's kernels share. A workgroup serves a tile of a few rows, which may be one sequence's window or
// the tokens of several sequences, so that each weight and key is read once for all of them.
#include "common/shuffle.wgsl"
const ROWS = {{ rows }}u;

struct Tile {
    first: u32,
    // Up to `ROWS`. Places past it repeat the last row, and are never stored.
    count: u32,
}

// The `index`th tile of `count` rows that begin at `first`.
fn tile_at(index: u32, first: u32, count: u32) -> Tile {
    return Tile(first + index * ROWS, min(ROWS, count - index * ROWS));
}

fn row_at(tile: Tile, place: u32) -> u32 {
    return tile.first + min(place, tile.count - 1u);
}

// The rows that the next projection multiplies.
const INPUT_QUADS = {{ 2 * input_octets }}u;
var<workgroup> inputs: array<vec4<f32>, ROWS * INPUT_QUADS>;

fn input_at(place: u32, octet: u32) -> Octet {
    let index = place * INPUT_QUADS + 2u * octet;
    return Octet(inputs[index], inputs[index + 1u]);
}

fn set_input(place: u32, octet: u32, value: Octet) {
    let index = place * INPUT_QUADS + 2u * octet;
    inputs[index] = value[0];
    inputs[index + 1u] = value[1];
}

// Where threads leave their shares of a sum for others to add up.
// There is room for an octet from each thread, and for the sums of `shared_projection.wgsl`.
#set sums = weight.slices * rows * weight.columns if weight is defined else 0
var<workgroup> partials: array<f32, max(8u * THREADS, {{ sums }}u)>;

fn partial_octet(first: u32) -> Octet {
    return Octet({% for i in range(8) %}partials[first + {{ i }}u], {% endfor %});
}

// Where the part of a weight that a workgroup multiplies begins.
struct Origin {
    octet: u32,
    column: u32,
}
