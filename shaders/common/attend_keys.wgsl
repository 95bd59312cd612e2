// Attention of one head of a tile's queries over a range of cached keys, by a whole workgroup.
//
// The threads form `KEY_SLICES` slices, and a slice takes every `KEY_SLICES`th key. Within a slice, a thread takes one
// octet of one row's head, and loads `key_burst` keys and values at a time. A key's slice depends only on the key's
// position, so a row's sums are added in the same order wherever the row lies in a window.
#include "common/softmax.wgsl"
#set head = head_width // 8
#set slices = threads // (rows * head)
#set groups = threads // (rows * head_width)
const SLICE_THREADS = ROWS * HEAD_OCTETS;
const KEY_SLICES = {{ slices }}u;

// Attention's result over a subset of the keys: the softmax-weighted mean of their values. Shares over different keys
// merge into their mean weighted by `exp2(level)`.
struct Share {
    mixed: Octet,
    // The base-2 logarithm of the softmax's denominator over these keys (a log-sum-exp).
    level: f32,
}

// Which of the tile's rows this thread serves.
fn own_place() -> u32 {
    return thread / HEAD_OCTETS % ROWS;
}

// Attends over this thread's slice of the keys. The keys start at index `first` of the cache, and the thread's row sees
// `own` of them. `most` is the largest such count in the tile, so that every thread loops equally often.
fn attend_keys(query: Octet, first: u32, own: u32, most: u32) -> Share {
    // Threads beyond the last whole slice repeat its work, and `merge_slices` ignores them.
    let slice = min(thread / SLICE_THREADS, KEY_SLICES - 1u);
    // Starts far above a masked score, `LOWEST`, so that masked keys get zero weight even if the thread sees no key.
    var peak = 0.5 * LOWEST;
    var total = 0.0;
    var mixed = Octet();

    for (var start = 0u; start < most; start += {{ key_burst }}u * KEY_SLICES) {
#for i in range(key_burst)
        let position{{ i }} = start + slice + {{ i }}u * KEY_SLICES;
        // Loads are clamped to the keys that the row sees. Masking alone is not enough: a later draft's value may have
        // overflowed to NaN, and a zero weight times NaN is NaN.
        let index{{ i }} = first + min(position{{ i }}, max(own, 1u) - 1u) * 2u * HEAD_OCTETS + thread % HEAD_OCTETS;
        let key{{ i }} = cache[index{{ i }}];
        let value{{ i }} = cache[index{{ i }} + HEAD_OCTETS];
#endfor
#for i in range(key_burst)
        var score{{ i }} = add_octet_dot(0.0, query, widen_cache(key{{ i }}));
#endfor
#if head in [1, 2, 4, 8, 16] and head <= lanes
    #for i in range(key_burst)
        score{{ i }} = shuffle_sum(score{{ i }}, HEAD_OCTETS);
    #endfor
#else
    #for i in range(key_burst)
        partials[{{ i }}u * THREADS + thread] = score{{ i }};
    #endfor
        workgroupBarrier();
        let team = slice * SLICE_THREADS + own_place() * HEAD_OCTETS;
    #for i in range(key_burst)
        score{{ i }} = 0.0{% for c in range(head) %} + partials[{{ i * threads + c }}u + team]{% endfor %};
    #endfor
        workgroupBarrier();
#endif

        var top = peak;
#for i in range(key_burst)
        score{{ i }} = select(LOWEST, SCORE_SCALE * score{{ i }}, position{{ i }} < own);
        top = max(top, score{{ i }});
#endfor
        // A row loops as often as the tile's longest. In an iteration that brings it no keys, `decay` must be exactly
        // 1, which `exp2(0)` need not be. Otherwise the row's result would depend on the other rows.
        let decay = select(exp2(peak - top), 1.0, top == peak);
        peak = top;
        total *= decay;
        mixed *= decay;
#for i in range(key_burst)
        let weight{{ i }} = exp2(score{{ i }} - top);
        total += weight{{ i }};
        mixed += weight{{ i }} * widen_cache(value{{ i }});
#endfor
    }
    // The total is zero only for a thread that saw no key. Avoid dividing by it.
    total = select(total, 1.0, total == 0.0);
    return Share((1.0 / total) * mixed, peak + log2(total));
}

const GROUPS = {{ groups }}u;
const GROUP_THREADS = 8u * SLICE_THREADS;
var<workgroup> slice_levels: array<f32, KEY_SLICES * ROWS>;
var<workgroup> group_levels: array<f32, GROUPS * ROWS>;
var<workgroup> group_values: array<f32, GROUPS * GROUP_THREADS>;

// Merges the slices' shares in two rounds, within `GROUPS` groups of slices and then across the groups, so that no
// thread has a long sum. Only the first slice's threads get the result.
fn merge_slices(share: Share) -> Share {
    if thread < KEY_SLICES * SLICE_THREADS {
#for i in range(8)
        partials[8u * thread + {{ i }}u] = share.mixed[{{ i // 4 }}][{{ i % 4 }}];
#endfor
        if thread % HEAD_OCTETS == 0u {
            slice_levels[thread / HEAD_OCTETS] = share.level;
        }
    }
    workgroupBarrier();

    // First round: one thread for each channel of each row, in each group.
    if thread < GROUPS * GROUP_THREADS {
        let place = thread / (8u * HEAD_OCTETS) % ROWS;
        var peak = LOWEST;
#set merged = range((slices + groups - 1) // groups)
#for i in merged
        let slice{{ i }} = min(thread / GROUP_THREADS + {{ i }}u * GROUPS, KEY_SLICES - 1u);
        let exists{{ i }} = thread / GROUP_THREADS + {{ i }}u * GROUPS < KEY_SLICES;
        let level{{ i }} = select(LOWEST, slice_levels[slice{{ i }} * ROWS + place], exists{{ i }});
        peak = max(peak, level{{ i }});
#endfor
        var total = 0.0;
        var value = 0.0;
#for i in merged
        total += exp2(level{{ i }} - peak);
        value += exp2(level{{ i }} - peak) * partials[slice{{ i }} * GROUP_THREADS + thread % GROUP_THREADS];
#endfor
        group_values[thread] = value / total;
        if thread % (8u * HEAD_OCTETS) == 0u {
            group_levels[thread / (8u * HEAD_OCTETS)] = peak + log2(total);
        }
    }
    workgroupBarrier();

    var result = Share();
    if thread < SLICE_THREADS {
        var peak = LOWEST;
        for (var group = 0u; group < GROUPS; group++) {
            peak = max(peak, group_levels[group * ROWS + own_place()]);
        }
        var total = 0.0;
        for (var group = 0u; group < GROUPS; group++) {
            let weight = exp2(group_levels[group * ROWS + own_place()] - peak);
            let first = group * GROUP_THREADS + 8u * thread;
            total += weight;
            result.mixed += weight * Octet({% for i in range(8) %}group_values[first + {{ i }}u], {% endfor %});
        }
        result = Share((1.0 / total) * result.mixed, peak + log2(total));
    }
    return result;
}
