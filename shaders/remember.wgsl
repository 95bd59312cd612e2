// Copies keys and values into a cache, an octet to a thread.
//   pairs  [items, window, ..], with the keys and then the values from `params.start` on
#include "common/cache.wgsl"

fn run(group: u32) {
    const PAIR = 2u * HEADS * HEAD;
    let index = group * THREADS + thread;
    let row = index / PAIR;
    if row < params.rows {
        remember(row, index % PAIR, load_pairs(row * params.stride + params.start + index % PAIR));
    }
}
