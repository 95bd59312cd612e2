// A decoder's keys and values: `cache` is [items, heads, positions, 2 × head width], a key and then its value.
// A workgroup that serves one head therefore reads one unbroken run.
const HEAD_OCTETS = {{ head_width // 8 }}u;
const HEADS = {{ heads }}u;

fn key_index(item: u32, head: u32, position: u32) -> u32 {
    return ((item * HEADS + head) * params.positions + position) * 2u * HEAD_OCTETS;
}

#if remembers
// Writes one octet of a row's keys and values to the cache. `octet` counts through all the heads' keys, and then their
// values. Rows past a sequence's end are dropped.
fn remember(row: u32, octet: u32, value: Octet) {
    let item = row / params.window;
    var position = row % params.window;
    var end = params.positions;
#if causal
    position += cursors[item].position;
    end = cursors[item].last;
#endif
    if position < end {
        store_cache(key_index(item, octet / HEAD_OCTETS % HEADS, position) + octet / (HEADS * HEAD_OCTETS) * HEAD_OCTETS + octet % HEAD_OCTETS, value);
    }
}
#endif
