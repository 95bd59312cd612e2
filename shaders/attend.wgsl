// Attention for queries that are given, a workgroup to a head. With a cache, it takes all of a sequence's new
// tokens: it appends their keys and values, then lets each attend to those up to itself.
//   query         [rows, ..]; with a cache [sequences, tokens, 3 × width]
//   keys, values  [batch, keys, ..]
//   out           [rows, width]
#include "common/norm.wgsl"
#include "common/fold.wgsl"
#include "common/attend_keys.wgsl"

fn attend_row(row: u32, head: u32, first_key: u32, count: u32) {
    let column = head * HEAD + thread % HEAD;
    let own_query = load_query(row * params.query_stride + params.query_start + column);
    let attended = attend_keys(own_query, head, first_key, count);
    if thread < HEAD {
        store_out(row * OCTETS + column, attended.mixed);
    }
}

fn run(group: u32) {
    let head = group % HEADS;
    let item = group / HEADS;
#if cached
    let position = cursors[item].position;
    for (var slot = thread; slot < params.queries * HEAD; slot += THREADS) {
        let column = head * HEAD + slot % HEAD;
        let source = (item * params.queries + slot / HEAD) * 3u * OCTETS + column;
        let cached = (item * params.keys + position + slot / HEAD) * OCTETS + column;
        keys[cached] = query[source + OCTETS];
        values[cached] = query[source + 2u * OCTETS];
    }
    storageBarrier();
    for (var token = 0u; token < params.queries; token++) {
        attend_row(item * params.queries + token, head, item * params.keys, position + token + 1u);
    }
#else
    attend_row(item, head, item / params.queries * params.keys, params.keys);
#endif
}
