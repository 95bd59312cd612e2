// One query of one head over a run of keys, by a whole workgroup. A thread takes one octet of the head, for
// eight keys at a time, so neighbours read neighbouring bytes and sixteen loads are in flight together.
#include "common/softmax.wgsl"
#from "common/reduce.wgsl" import reduction
const KEY_SLICES = THREADS / HEAD;

fn max_merge(a: f32, b: f32) -> f32 { return max(a, b); }
#if subgroups
fn max_subgroup(value: f32) -> f32 { return subgroupMax(value); }
#endif
{{ reduction("max", "f32") }}

struct Attended {
    // The head's result, in the first `HEAD` threads.
    mixed: Octet,
    // The base-2 logarithm of the softmax's denominator, which lets splits be merged.
    level: f32,
}

// `own_query` is octet `thread % HEAD` of the query.
fn attend_keys(own_query: Octet, head: u32, first_row: u32, count: u32) -> Attended {
    // Threads left over from whole slices repeat the last slice, and are left out of the sums.
    let slice = min(thread / HEAD, KEY_SLICES - 1u);
    let column = head * HEAD + thread % HEAD;
    // Above a masked score, so that a thread with no keys gives them no weight.
    var peak = 0.5 * LOWEST;
    var total = 0.0;
    var mixed = Octet();

    for (var start = 0u; start < count; start += 8u * KEY_SLICES) {
#for i in range(8)
        let row{{ i }} = first_row + min(start + slice + {{ i }}u * KEY_SLICES, count - 1u);
        let key{{ i }} = load_keys(row{{ i }} * params.keys_stride + params.keys_start + column);
        let value{{ i }} = values[row{{ i }} * params.values_stride + params.values_start + column];
#endfor
        publish(Octet(
#for i in range(8)
            dot(own_query[0], key{{ i }}[0]) + dot(own_query[1], key{{ i }}[1]),
#endfor
        ));
        var scores = Octet();
#for c in range(head_width // 8)
        scores += published(slice * HEAD + {{ c }}u);
#endfor
        scores = mask(scores, start + slice, KEY_SLICES, count);

        let top = max(peak, peak_of(scores));
        let decay = exp2(peak - top);
        let weights = weigh(scores, top);
        peak = top;
        total = decay * total + sum_of(weights);
        mixed *= decay;
#for i in range(8)
        mixed += weights[{{ i // 4 }}][{{ i % 4 }}] * widen_values(value{{ i }});
#endfor
    }

    let top = max_all(peak);
    let decay = exp2(peak - top);
    let denominator = sum_all(select(0.0, decay * total, thread == slice * HEAD));
    return Attended(fold((decay / denominator) * mixed, HEAD), top + log2(denominator));
}
