// A few rows times a weight: the decoder's product, for windows and batches alike. Its `source` is one of
//   "stream"  the residual stream, normalised here. The result gets a bias and an activation, and with a cache its
//             keys and values are remembered.
//   "rows"    x [rows, depth]. A long depth is split among workgroups.
//   "shares"  x [splits, rows, heads, head + 1], from `attend`: results over runs of keys, each with its level.
// The last two end a block, and write parts of the next stream.
#include "common/rows.wgsl"
#from "common/projection.wgsl" import shared_projection
{{ shared_projection(weight) }}
const DEPTH = {{ weight.depth }}u;
const TILE_OCTETS = {{ weight.columns // 8 }}u;
const OUT_OCTETS = {{ weight.all_columns // 8 }}u;

#if source == "stream"
#include "common/stream.wgsl"
#include "common/activation.wgsl"
#if remembers
#include "common/cache.wgsl"
#endif

fn finish(row: u32, octet: u32, part: u32, sum: Octet) {
    let value = activate(sum);
#if remembers
    if octet >= HEADS * HEAD {
        remember(row, octet - HEADS * HEAD, value);
        return;
    }
#endif
    store_out(row * OUT_OCTETS + octet, value);
}
#else
fn read_x(row: u32, octet: u32) -> Octet {
#if source == "rows"
    return load_x(row * {{ weight.all_depth }}u + octet);
#else
    const HEAD = {{ head_width // 8 }}u;
    var peak = LOWEST;
    #for split in range(splits)
    let share{{ split }} = (({{ split }}u * params.rows + row) * {{ heads }}u + octet / HEAD) * (HEAD + 1u);
    let level{{ split }} = x[share{{ split }} + HEAD][0].x;
    peak = max(peak, level{{ split }});
    #endfor
    var total = 0.0;
    var mixed = Octet();
    #for split in range(splits)
    total += exp2(level{{ split }} - peak);
    mixed += exp2(level{{ split }} - peak) * load_x(share{{ split }} + octet % HEAD);
    #endfor
    return (1.0 / total) * mixed;
#endif
}

fn stage_x(tile: Tile, first_octet: u32) {
    for (var item = thread; item < ROWS * DEPTH; item += THREADS) {
        var value = Octet();
        if first_octet + item % DEPTH < {{ weight.all_depth }}u {
            value = read_x(row_at(tile, item / DEPTH), first_octet + item % DEPTH);
        }
        set_input(item / DEPTH, item % DEPTH, value);
    }
    workgroupBarrier();
}

fn finish(row: u32, octet: u32, part: u32, sum: Octet) {
    store_out(((1u + part) * params.rows + row) * OUT_OCTETS + octet, sum);
}
#endif

fn run(group: u32) {
    const ACROSS = (OUT_OCTETS + TILE_OCTETS - 1u) / TILE_OCTETS;
    // Neighbouring workgroups take the same weights to different rows, and so find them in the cache.
    let tiles = (params.rows + ROWS - 1u) / ROWS;
    let tile = tile_at(group % tiles, 0u, params.rows);
    let part = group / tiles / ACROSS;
    let origin = Origin(part * DEPTH, group / tiles % ACROSS * 8u * TILE_OCTETS);
    let place = thread / TILE_OCTETS;
    let octet = origin.column / 8u + thread % TILE_OCTETS;

    let first = fetch_weight(origin, 0u);
#if source == "stream"
    let bias = bias_at(min(octet, OUT_OCTETS - 1u));
    normalize_stream(tile, origin.column == 0u);
#else
    // The block's last bias is already in part 0.
    let bias = Octet();
    stage_x(tile, origin.octet);
#endif
    project_weight(origin, first);
    if place < tile.count && octet < OUT_OCTETS {
        finish(tile.first + place, octet, part, result_of_weight(place, thread % TILE_OCTETS) + bias);
    }
}
