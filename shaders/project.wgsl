// The decoder's product of a few rows and a weight, as a dispatch of its own. Its input, `source`, is one of
//   "stream"  the residual stream, normalised here. The result gets a bias and an activation. With a cache, the
//             result's keys and values are written there instead of to `out`.
//   "rows"    x [rows, depth]. A long depth is split among workgroups.
//   "shares"  x [splits, rows, heads, head octets + 1], from `attend`: attention's results over separate ranges of
//             keys. The extra octet holds each one's level (its base-2 log-sum-exp), by which they are merged here.
// With "rows" or "shares" it ends a block, and writes parts of the next stream (see `common/stream.wgsl`).
#include "common/rows.wgsl"
#include "common/projection.wgsl"
#include "common/shared_projection.wgsl"
const DEPTH_OCTETS = {{ weight.depth_octets }}u;
const TILE_OCTETS = {{ weight.columns // 8 }}u;
const OUT_OCTETS = {{ weight.all_columns // 8 }}u;

#if source.kind == "stream"
#include "common/stream.wgsl"
#include "common/activation.wgsl"
#if remembers is defined
#include "common/cache.wgsl"
#endif

fn finish(row: u32, octet: u32, part: u32, sum: Octet) {
    let value = activate(sum);
#if remembers is defined
    if octet >= HEADS * HEAD_OCTETS {
        remember(row, octet - HEADS * HEAD_OCTETS, value);
        return;
    }
#endif
    store_out(row * OUT_OCTETS + octet, value);
}
#else
fn read_x(row: u32, octet: u32) -> Octet {
#if source.kind == "rows"
    return load_x(row * {{ weight.all_depth_octets }}u + octet);
#else
    const HEAD_OCTETS = {{ source.head_width // 8 }}u;
    var peak = LOWEST;
    #for split in range(source.splits)
    let share{{ split }} = (({{ split }}u * params.rows + row) * {{ source.heads }}u + octet / HEAD_OCTETS) * (HEAD_OCTETS + 1u);
    let level{{ split }} = x[share{{ split }} + HEAD_OCTETS][0].x;
    peak = max(peak, level{{ split }});
    #endfor
    var total = 0.0;
    var mixed = Octet();
    #for split in range(source.splits)
    total += exp2(level{{ split }} - peak);
    mixed += exp2(level{{ split }} - peak) * load_x(share{{ split }} + octet % HEAD_OCTETS);
    #endfor
    return (1.0 / total) * mixed;
#endif
}

fn stage_x(tile: Tile, first_octet: u32) {
    for (var item = thread; item < ROWS * DEPTH_OCTETS; item += THREADS) {
        var value = Octet();
        if first_octet + item % DEPTH_OCTETS < {{ weight.all_depth_octets }}u {
            value = read_x(row_at(tile, item / DEPTH_OCTETS), first_octet + item % DEPTH_OCTETS);
        }
        set_input(item / DEPTH_OCTETS, item % DEPTH_OCTETS, value);
    }
    workgroupBarrier();
}

fn finish(row: u32, octet: u32, part: u32, sum: Octet) {
    store_out(((1u + part) * params.rows + row) * OUT_OCTETS + octet, sum);
}
#endif

fn run(group: u32) {
    const ACROSS = (OUT_OCTETS + TILE_OCTETS - 1u) / TILE_OCTETS;
    // Neighbouring workgroups read the same weights for different rows, so those reads tend to hit the GPU's cache.
    let tiles = (params.rows + ROWS - 1u) / ROWS;
    let tile = tile_at(group % tiles, 0u, params.rows);
    let part = group / tiles / ACROSS;
    let origin = Origin(part * DEPTH_OCTETS, group / tiles % ACROSS * 8u * TILE_OCTETS);
    let place = thread / TILE_OCTETS;
    let octet = origin.column / 8u + thread % TILE_OCTETS;

    let first = fetch_weight(origin, 0u);
#if source.kind == "stream"
    let bias = bias_at(min(octet, OUT_OCTETS - 1u));
    normalize_stream(tile, origin.column == 0u);
#else
    // The block's first dispatch has already added this product's bias to part 0 of the next stream.
    let bias = Octet();
    stage_x(tile, origin.octet);
#endif
    project(origin, first);
    if place < tile.count && octet < OUT_OCTETS {
        finish(tile.first + place, octet, part, projected(place, thread % TILE_OCTETS) + bias);
    }
}
