// The decoder's MLP block in one dispatch. Each workgroup takes a tile of rows through the LayerNorm and both products,
// for one slice of the hidden channels, and writes that slice's part of the next stream (see `common/stream.wgsl`).
//   weight       [width, hidden]
//   last_weight  [hidden, width]
#include "common/rows.wgsl"
#include "common/stream.wgsl"
#include "common/activation.wgsl"
#include "common/projection.wgsl"
#include "common/shared_projection.wgsl"
#include "common/last_projection.wgsl"
const SLICE_OCTETS = {{ last_weight.depth_octets }}u;

fn run(group: u32) {
    let tiles = (params.rows + ROWS - 1u) / ROWS;
    let tile = tile_at(group % tiles, 0u, params.rows);
    let slice = group / tiles;
    let origin = Origin(0u, 8u * slice * SLICE_OCTETS);
    let last_origin = Origin(slice * SLICE_OCTETS, 0u);

    let first = fetch_weight(origin, 0u);
    let bias = bias_at(slice * SLICE_OCTETS + thread % SLICE_OCTETS);
    normalize_stream(tile, slice == 0u);
    project(origin, first);

    let last_first = fetch_last_weight(last_origin, 0u);
    let place = thread / SLICE_OCTETS;
    if place < ROWS {
        set_input(place, thread % SLICE_OCTETS, activate(projected(place, thread % SLICE_OCTETS) + bias));
    }
    workgroupBarrier();
    close_block(tile, 1u + slice, last_origin, last_first);
}
