// A decoder's attention over a cache. A workgroup takes one head of a tile of rows, over one of `splits` runs of keys.
//
// With a `weight` it starts from the residual stream, and makes its own queries. If it also `remembers`, it
// makes keys and values too, and the tile is a sequence's whole window. Otherwise it is given `query` [rows, ..].
// With a `last_weight` it ends the block, and writes its head's part of the next stream. Otherwise it writes
// `out` [rows, width], or with several splits [splits, rows, heads, head + 1], for `project` to merge.
#include "common/rows.wgsl"
#include "common/cache.wgsl"
#include "common/attend_keys.wgsl"
#include "common/projection.wgsl"
const SPLITS = {{ splits }}u;

#if weight is defined
#include "common/stream.wgsl"
#include "common/shared_projection.wgsl"

// The octet of its row's query that this thread attends with.
fn make_query(tile: Tile, head: u32, carries: bool) -> Octet {
    const PROJECTED_OCTETS = {{ weight.columns // 8 }}u;
    let origin = Origin(0u, 8u * head * HEAD_OCTETS);
    let place = thread / PROJECTED_OCTETS;
    let octet = column_of_weight(origin, thread % PROJECTED_OCTETS * 8u) / 8u;
    let first = fetch_weight(origin, 0u);
    let bias = bias_at(octet);
    normalize_stream(tile, carries);
    project(origin, first);

    if place < ROWS {
        let value = projected(place, thread % PROJECTED_OCTETS) + bias;
        if thread % PROJECTED_OCTETS < HEAD_OCTETS {
            set_input(place, thread % PROJECTED_OCTETS, value);
#if remembers
        } else if place < tile.count {
            remember(tile.first + place, octet - HEADS * HEAD_OCTETS, value);
#endif
        }
    }
#if remembers
    storageBarrier();
#endif
    workgroupBarrier();
    return input_at(own_place(), thread % HEAD_OCTETS);
}
#else
fn make_query(tile: Tile, head: u32, carries: bool) -> Octet {
    return load_query(row_at(tile, own_place()) * params.row_octets + params.first_octet + head * HEAD_OCTETS + thread % HEAD_OCTETS);
}
#endif

#if last_weight is defined
#include "common/last_projection.wgsl"
#endif

// How many of a run of `keys` a row sees. A finished sequence sees none, and so costs no reads.
fn visible_keys(row: u32, keys: u32) -> u32 {
    let cursor = cursors[row / params.window];
#if causal
    let visible = min(cursor.position + row % params.window + 1u, cursor.last);
#else
    let visible = keys;
#endif
    return select(0u, visible, cursor.position < cursor.last);
}

fn run(group: u32) {
    // Neighbouring workgroups take the same keys to different rows, and so find them in the cache.
    let tiles = (params.queries + ROWS - 1u) / ROWS;
    let split = group / tiles % SPLITS;
    let head = group / tiles / SPLITS % HEADS;
    let item = group / tiles / SPLITS / HEADS;
    let tile = tile_at(group % tiles, item * params.queries, params.queries);

    let start = split * params.positions / SPLITS;
    let keys = (split + 1u) * params.positions / SPLITS - start;
    let row = row_at(tile, own_place());
    let own = visible_keys(row, keys);
    var most = 0u;
#for place in ([rows - 1] if causal else range(rows))
    most = max(most, visible_keys(row_at(tile, {{ place }}u), keys));
#endfor

    let query = make_query(tile, head, head == 0u && split == 0u);
    let share = attend_keys(query, key_index(item, head, start), own, most);

#if last_weight is defined
    let origin = Origin(head * HEAD_OCTETS, 0u);
    let first = fetch_last_weight(origin, 0u);
    let result = merge_slices(share);
    if thread < SLICE_THREADS {
        set_input(own_place(), thread % HEAD_OCTETS, result.mixed);
    }
    workgroupBarrier();
    close_block(tile, 1u + head, origin, first);
#else
    let result = merge_slices(share);
    if thread < tile.count * HEAD_OCTETS {
    #if splits == 1
        store_out((row * HEADS + head) * HEAD_OCTETS + thread % HEAD_OCTETS, result.mixed);
    #else
        let first = ((split * params.rows + row) * HEADS + head) * (HEAD_OCTETS + 1u);
        store_out(first + thread % HEAD_OCTETS, result.mixed);
        if thread % HEAD_OCTETS == 0u {
            store_out(first + HEAD_OCTETS, Octet(vec4(result.level), vec4(0.0)));
        }
    #endif
    }
#endif
}
