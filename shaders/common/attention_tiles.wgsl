// What `attention` and `attention_cooperative` share. A workgroup takes one head of `QUERIES` queries over all the
// keys, `KEYS` at a time, with an online softmax, so that no score is written to a buffer. Each query is served by a
// team of `TEAM` neighbouring threads.
//   query, out    [batch, queries, ..]
//   keys, values  [batch, keys, ..]
// An input may be only some columns of a fused projection, so each comes with its row length and its first octet.
#include "common/softmax.wgsl"
const HEAD_OCTETS = {{ head_width // 8 }}u;
const HEADS = {{ heads }}u;
const KEYS = {{ key_tile }}u;
const QUERIES = {{ queries }}u;
const TEAM = THREADS / QUERIES;

struct Work {
    item: u32,
    // The head's first octet in a row.
    head: u32,
    // The row of this thread's query. Threads past the last query repeat it with `exists` false, and store nothing.
    row: u32,
    exists: bool,
}

fn work_of(group: u32) -> Work {
    let tiles = (params.queries + QUERIES - 1u) / QUERIES;
    let item = group / tiles / HEADS;
    let index = group % tiles * QUERIES + thread / TEAM;
    let row = item * params.queries + min(index, params.queries - 1u);
    return Work(item, group / tiles % HEADS * HEAD_OCTETS, row, index < params.queries);
}

fn fetch_query(work: Work, octet: u32) -> Stored_query {
    return query[work.row * params.query_row_octets + params.query_first_octet + work.head + octet];
}

#for name in ["keys", "values"]
fn fetch_{{ name }}(work: Work, key: u32, octet: u32) -> Stored_{{ name }} {
    let row = work.item * params.keys + min(key, params.keys - 1u);
    return {{ name }}[row * params.{{ name }}_row_octets + params.{{ name }}_first_octet + work.head + min(octet, HEAD_OCTETS - 1u)];
}
#endfor

fn finish(work: Work, octet: u32, value: Octet) {
    if work.exists {
        store_out(work.row * HEADS * HEAD_OCTETS + work.head + octet, value);
    }
}
