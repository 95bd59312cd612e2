// A decoder's MLP block in one dispatch. Each workgroup takes a tile of rows through one slice of the hidden
// channels, and writes its part of the next stream.
//   inner  [width, hidden]
//   outer  [hidden, width]
#include "common/rows.wgsl"
#include "common/stream.wgsl"
#include "common/activation.wgsl"
#from "common/projection.wgsl" import shared_projection, closing_projection
{{ shared_projection(inner) }}
{{ closing_projection(outer) }}
const SLICE_OCTETS = {{ outer.depth }}u;

fn run(group: u32) {
    let tiles = (params.rows + ROWS - 1u) / ROWS;
    let tile = tile_at(group % tiles, 0u, params.rows);
    let slice = group / tiles;
    let inner_origin = Origin(0u, 8u * slice * SLICE_OCTETS);
    let outer_origin = Origin(slice * SLICE_OCTETS, 0u);

    let inner_first = fetch_inner(inner_origin, 0u);
    let bias = bias_at(slice * SLICE_OCTETS + thread % SLICE_OCTETS);
    normalize_stream(tile, slice == 0u);
    project_inner(inner_origin, inner_first);

    let outer_first = fetch_outer(outer_origin, 0u);
    let place = thread / SLICE_OCTETS;
    if place < ROWS {
        set_input(place, thread % SLICE_OCTETS, activate(result_of_inner(place, thread % SLICE_OCTETS) + bias));
    }
    workgroupBarrier();
    close_block(tile, 1u + slice, outer_origin, outer_first);
}
