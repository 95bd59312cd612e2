// Copies keys and values into a cache, an octet to a thread.
//   pairs  [items, window, ..], with the keys and then the values from `params.first_octet` on
#include "common/cache.wgsl"

fn run(group: u32) {
    const PAIR_OCTETS = 2u * HEADS * HEAD_OCTETS;
    let index = group * THREADS + thread;
    let row = index / PAIR_OCTETS;
    if row < params.rows {
        remember(row, index % PAIR_OCTETS, load_pairs(row * params.row_octets + params.first_octet + index % PAIR_OCTETS));
    }
}
