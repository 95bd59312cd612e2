// What `attend`, `mlp` and `project` share. A row is one token's activations. A workgroup serves a tile of up to 8
// rows, from one sequence's window or from several sequences, so that each weight and key is read once for all of them.
// A `place` is a row's index within its tile.
#include "common/shuffle.wgsl"
const ROWS = {{ rows }}u;

struct Tile {
    first: u32,
    // How many rows it has, up to `ROWS`. Places past that repeat the last row, and are never stored.
    count: u32,
}

// The `index`th tile of `count` rows that begin at `first`.
fn tile_at(index: u32, first: u32, count: u32) -> Tile {
    return Tile(first + index * ROWS, min(ROWS, count - index * ROWS));
}

fn row_at(tile: Tile, place: u32) -> u32 {
    return tile.first + min(place, tile.count - 1u);
}

// `inputs` holds the tile's rows in f32, as the left operand of the next projection.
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

// Scratch for reductions: threads leave partial sums here for others to add up. There is room for an octet from each
// thread, or for the sums of `shared_projection.wgsl` if those need more.
#set sums = weight.slices * rows * weight.columns if weight is defined else 0
var<workgroup> partials: array<f32, max(8u * THREADS, {{ sums }}u)>;

fn partial_octet(first: u32) -> Octet {
    return Octet({% for i in range(8) %}partials[first + {{ i }}u], {% endfor %});
}

// The corner of a workgroup's part of a weight: its first octet of depth, and its first column.
struct Origin {
    octet: u32,
    column: u32,
}
