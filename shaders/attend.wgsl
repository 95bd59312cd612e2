// The decoder's attention over cached keys and values. A workgroup takes one head of a tile of up to 8 rows. A head's
// keys may be divided into `splits` ranges, each with its own workgroup.
//
// The projections on either side can be fused in.
// Input: with a `weight`, it normalises the residual stream and projects its own queries. If it also `remembers`, it
// projects keys and values too and writes them to the cache; the tile is then a sequence's whole window. With no
// `weight`, it reads `query` [rows, ..].
// Output: with a `last_weight`, it applies its head's rows of the output projection, and writes that part of the next
// stream (see `common/stream.wgsl`). Otherwise it writes `out` [rows, width] or, with several splits, a `Share` for
// each split, [splits, rows, heads, head octets + 1], which `project` merges.
#include "common/rows.wgsl"
#include "common/cache.wgsl"
#include "common/attend_keys.wgsl"
#include "common/projection.wgsl"
const SPLITS = {{ splits }}u;

#if weight is defined
#include "common/stream.wgsl"
#include "common/shared_projection.wgsl"

// Returns the octet of its row's query that this thread attends with. New keys and values go to the cache on the way.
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

// How many of this split's `keys` a row attends to. A finished sequence attends to none, which saves reading them.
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
    // Neighbouring workgroups read the same keys for different rows, so those reads tend to hit the GPU's cache.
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
