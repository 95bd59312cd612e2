// Tiled attention without tensor cores. A thread holds its channels of one query and of its result in registers. A wide
// head is divided among a team of threads, which add up their partial dot products with subgroup shuffles.
#include "common/attention_tiles.wgsl"
#include "common/shuffle.wgsl"
#set team = threads // queries
#set held = range(head_width // 8 // team)
#set loads = range((key_tile * head_width // 8 + threads - 1) // threads)
#set octets = range(key_tile // 8)

var<workgroup> key_tile: array<Octet, KEYS * HEAD_OCTETS>;
var<workgroup> value_tile: array<Octet, KEYS * HEAD_OCTETS>;

fn run(group: u32) {
    let work = work_of(group);
#for c in held
    let octet{{ c }} = {{ c }}u * TEAM + thread % TEAM;
    let query{{ c }} = widen_query(fetch_query(work, octet{{ c }}));
    var mixed{{ c }} = Octet();
#endfor
#for i in loads
    let slot{{ i }} = thread + {{ i }}u * THREADS;
    var next_key{{ i }} = fetch_keys(work, slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS);
    var next_value{{ i }} = fetch_values(work, slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS);
#endfor

    // The workgroup goes through the keys up to `end`, and this query sees the first `visible`.
#if causal
    let visible = work.row % params.queries + 1u;
    let end = min((group % ((params.queries + QUERIES - 1u) / QUERIES) + 1u) * QUERIES, params.keys);
#else
    let visible = params.keys;
    let end = params.keys;
#endif
    var peak = LOWEST;
    var total = 0.0;
    for (var start = 0u; start < end; start += KEYS) {
#for i in loads
        if slot{{ i }} < KEYS * HEAD_OCTETS {
            key_tile[slot{{ i }}] = widen_keys(next_key{{ i }});
            value_tile[slot{{ i }}] = widen_values(next_value{{ i }});
        }
#endfor
        workgroupBarrier();
#for i in loads
        next_key{{ i }} = fetch_keys(work, start + KEYS + slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS);
        next_value{{ i }} = fetch_values(work, start + KEYS + slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS);
#endfor

        var top = peak;
#for j in octets
        var scores{{ j }} = Octet();
    #for c in held
        scores{{ j }} = Octet(
        #for i in range(8)
            add_octet_dot(scores{{ j }}[{{ i // 4 }}][{{ i % 4 }}], query{{ c }}, key_tile[{{ 8 * j + i }}u * HEAD_OCTETS + octet{{ c }}]),
        #endfor
        );
    #endfor
        scores{{ j }} = Octet({% for i in range(8) %}shuffle_sum(scores{{ j }}[{{ i // 4 }}][{{ i % 4 }}], TEAM), {% endfor %});
        scores{{ j }} = mask(scores{{ j }}, start + {{ 8 * j }}u, visible);
        top = max(top, peak_of(scores{{ j }}));
#endfor

        let decay = exp2(peak - top);
        peak = top;
        total *= decay;
#for c in held
        mixed{{ c }} *= decay;
#endfor
#for j in octets
        let weights{{ j }} = weigh(scores{{ j }}, peak);
        total += dot(weights{{ j }}[0] + weights{{ j }}[1], ONES);
    #for i in range(8)
        #for c in held
        mixed{{ c }} += weights{{ j }}[{{ i // 4 }}][{{ i % 4 }}] * value_tile[{{ 8 * j + i }}u * HEAD_OCTETS + octet{{ c }}];
        #endfor
    #endfor
#endfor
        workgroupBarrier();
    }

#for c in held
    finish(work, octet{{ c }}, (1.0 / total) * mixed{{ c }});
#endfor
}
