// One head of a tile's queries over a run of cached keys, by a whole workgroup.
//
// A thread takes one octet of one row's head, for every `KEY_SLICES`th key, with a burst of loads in flight. Which
// thread takes a key depends only on the key's position, so a row's sums are the same wherever it lies in a window.
#include "common/softmax.wgsl"
#set head = head_width // 8
#set slices = threads // (rows * head)
#set groups = threads // (rows * head_width)
const SLICE_THREADS = ROWS * HEAD_OCTETS;
const KEY_SLICES = {{ slices }}u;

// A softmax-weighted mean over some keys.
struct Share {
    mixed: Octet,
    // The base-2 logarithm of the softmax's denominator, by which shares are weighed against each other.
    level: f32,
}

fn own_place() -> u32 {
    return thread / HEAD_OCTETS % ROWS;
}

// This thread's share of its row's `own` keys from `first` on. `most` is the largest count in the tile.
fn attend_keys(query: Octet, first: u32, own: u32, most: u32) -> Share {
    // Threads left over from whole slices repeat the last slice, and are left out of the sums.
    let slice = min(thread / SLICE_THREADS, KEY_SLICES - 1u);
    // Above a masked score, so that a thread with no keys gives them no weight.
    var peak = 0.5 * LOWEST;
    var total = 0.0;
    var mixed = Octet();

    for (var start = 0u; start < most; start += {{ key_burst }}u * KEY_SLICES) {
#for i in range(key_burst)
        let position{{ i }} = start + slice + {{ i }}u * KEY_SLICES;
        // Never past the row's own keys: a draft's may have overflowed, and zero times NaN is NaN.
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
        // A row runs as many rounds as the tile's longest. In its idle ones this must be exactly 1, or its result
        // would depend on the other rows.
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
    // With any key at all the total is at least 1.
    total = select(total, 1.0, total == 0.0);
    return Share((1.0 / total) * mixed, peak + log2(total));
}

const GROUPS = {{ groups }}u;
const GROUP_THREADS = 8u * SLICE_THREADS;
var<workgroup> slice_levels: array<f32, KEY_SLICES * ROWS>;
var<workgroup> group_levels: array<f32, GROUPS * ROWS>;
var<workgroup> group_values: array<f32, GROUPS * GROUP_THREADS>;

// Merges the slices in two rounds, so that no thread adds up many. The first slice's threads get the result.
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

    // A thread to each channel of each row, in each group of slices.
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
