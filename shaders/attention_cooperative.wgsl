// Tiled attention on tensor cores. Each of four subgroups holds sixteen queries and their results as fragments. WGSL
// cannot index a fragment's elements, so scores and softmax weights pass through workgroup memory, where the team of
// threads that serves a query computes its softmax.
#include "common/attention_tiles.wgsl"
#include "common/fragments.wgsl"
#set team = threads // queries
#set down = range(16 // fragments.side)
#set across = head_width // fragments.side
#set loads = range((key_tile * head_width // 8 + threads - 1) // threads)
#set owned = range(key_tile // 8 // team)
#set strips = range((head_width + key_tile - 1) // key_tile)
#set per_strip = key_tile // fragments.side

const WARPS = QUERIES / 16u;

// Each operand is stored with its product's depth contiguous, so the values are transposed: [channel][key]. The padding
// spreads rows over the memory banks. Each array is a multiple of 16 bytes long, which keeps them all aligned as Vulkan
// requires.
const KEY_ROW_VALUES = 8u * HEAD_OCTETS + 8u;
const HALF_ROW_VALUES = KEYS + 8u;
const FLOAT_ROW_VALUES = KEYS + 4u;
var<workgroup> key_tile: array<f16, KEYS * KEY_ROW_VALUES>;
var<workgroup> value_tile: array<f16, 8u * HEAD_OCTETS * HALF_ROW_VALUES>;
// Softmax weights (f16) and scores (f32), as [query][key]. The same two arrays carry the queries into their fragments
// and the results out of theirs, in strips of `KEYS` channels.
var<workgroup> half_rows: array<f16, QUERIES * HALF_ROW_VALUES>;
var<workgroup> float_rows: array<f32, QUERIES * FLOAT_ROW_VALUES>;

fn stage_key(key: u32, octet: u32, halves: Halves) {
#for i in range(8)
    key_tile[key * KEY_ROW_VALUES + 8u * octet + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
#endfor
}

fn stage_value(key: u32, octet: u32, halves: Halves) {
#for i in range(8)
    value_tile[(8u * octet + {{ i }}u) * HALF_ROW_VALUES + key] = halves[{{ i // 4 }}][{{ i % 4 }}];
#endfor
}

// Writes one octet of `half_rows`, in the row of this thread's query.
fn set_halves(octet: u32, halves: Halves) {
#for i in range(8)
    half_rows[thread / TEAM * HALF_ROW_VALUES + 8u * octet + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
#endfor
}

// An online softmax rescales its results whenever a query's highest score, its peak, rises. Fragments can only be
// rescaled through workgroup memory, which is slow, so that is put off until a score is this far above the peak.
// Weights then reach 2^8, which f16 holds.
const SLACK = 8.0;
// Set when some query has a score above its peak plus `SLACK`. Only element 0 is used; four keep the arrays aligned.
var<workgroup> stale: array<atomic<u32>, 4>;

// A team deals out the octets of its query's row in turn. This is the `index`th that falls to this thread.
fn own_octet(index: u32) -> u32 {
    return index * TEAM + thread % TEAM;
}

fn floats_at(octet: u32) -> Octet {
    let first = thread / TEAM * FLOAT_ROW_VALUES + 8u * octet;
    return Octet({% for i in range(8) %}float_rows[first + {{ i }}u], {% endfor %});
}

fn row_peak(start: u32) -> f32 {
    var peak = LOWEST;
    for (var octet = 0u; octet < KEYS / 8u; octet++) {
        peak = max(peak, peak_of(mask(floats_at(octet), start + 8u * octet, params.keys)));
    }
    return peak;
}

// Turns this thread's scores into weights. Returns their sum, and the highest of the scores.
fn weigh_own(start: u32, peak: f32) -> vec2<f32> {
    var result = vec2(0.0, LOWEST);
    for (var index = 0u; index < KEYS / 8u / TEAM; index++) {
        let octet = own_octet(index);
        let scores = mask(floats_at(octet), start + 8u * octet, params.keys);
        let weights = weigh(scores, peak);
        set_halves(octet, halves_of(weights));
        result = vec2(result.x + dot(weights[0] + weights[1], ONES), max(result.y, peak_of(scores)));
    }
    return result;
}

// Stores one strip of the results, and waits until every thread can read it.
#macro store_strip(strip)
    if holds_fragments(WARPS) {
    #for i in down
        #for c in range(strip * per_strip, [(strip + 1) * per_strip, across] | min)
        coopStoreT(sum{{ i }}_{{ c }}, &float_rows[(warp + {{ i }}u * SIDE) * FLOAT_ROW_VALUES + {{ c % per_strip }}u * SIDE], FLOAT_ROW_VALUES);
        #endfor
    #endfor
    }
    workgroupBarrier();
#endmacro

fn run(group: u32) {
    let work = work_of(group);
    let warp = own_warp() % WARPS * 16u;
#for i in loads
    let slot{{ i }} = thread + {{ i }}u * THREADS;
    var next_key{{ i }} = fetch_keys(work, slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS);
    var next_value{{ i }} = fetch_values(work, slot{{ i }} % KEYS, slot{{ i }} / KEYS);
#endfor
    if thread == 0u {
        atomicStore(&stale[0], 0u);
    }
#for strip in strips
    #for j in owned
    let part{{ strip }}_{{ j }} = fetch_query(work, min({{ strip * key_tile // 8 }}u + own_octet({{ j }}u), HEAD_OCTETS - 1u));
    set_halves(own_octet({{ j }}u), halves_of_query(part{{ strip }}_{{ j }}));
    #endfor
    workgroupBarrier();
    #for i in down
        #for c in range(strip * per_strip, [(strip + 1) * per_strip, across] | min)
    let query{{ i }}_{{ c }} = coopLoadT<Left>(&half_rows[(warp + {{ i }}u * SIDE) * HALF_ROW_VALUES + {{ c % per_strip }}u * SIDE], HALF_ROW_VALUES);
    var sum{{ i }}_{{ c }} = Sums();
        #endfor
    #endfor
    workgroupBarrier();
#endfor

    // All threads of a team hold the same `peak`. Each has its own `total`, the sum of the weights that it computed.
    var peak = LOWEST;
    var total = 0.0;
    for (var start = 0u; start < params.keys; start += KEYS) {
#for i in loads
        if slot{{ i }} < KEYS * HEAD_OCTETS {
            stage_key(slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS, halves_of_keys(next_key{{ i }}));
            stage_value(slot{{ i }} % KEYS, slot{{ i }} / KEYS, halves_of_values(next_value{{ i }}));
        }
#endfor
        workgroupBarrier();
#for i in loads
        next_key{{ i }} = fetch_keys(work, start + KEYS + slot{{ i }} / HEAD_OCTETS, slot{{ i }} % HEAD_OCTETS);
        next_value{{ i }} = fetch_values(work, start + KEYS + slot{{ i }} % KEYS, slot{{ i }} / KEYS);
#endfor

        for (var key = 0u; key < KEYS && holds_fragments(WARPS); key += SIDE) {
#for i in down
            var scores{{ i }} = Sums();
#endfor
#for c in range(across)
            let b{{ c }} = coopLoad<Right>(&key_tile[key * KEY_ROW_VALUES + {{ c }}u * SIDE], KEY_ROW_VALUES);
    #for i in down
            scores{{ i }} = coopMultiplyAdd(query{{ i }}_{{ c }}, b{{ c }}, scores{{ i }});
    #endfor
#endfor
#for i in down
            coopStoreT(scores{{ i }}, &float_rows[(warp + {{ i }}u * SIDE) * FLOAT_ROW_VALUES + key], FLOAT_ROW_VALUES);
#endfor
        }
        workgroupBarrier();

        if start == 0u {
            peak = row_peak(start);
        }
        var weighed = weigh_own(start, peak);
        if weighed.y > peak + SLACK {
            atomicStore(&stale[0], 1u);
        }
        if workgroupUniformLoad(&stale[0]) != 0u {
            atomicStore(&stale[0], 0u);
            let top = max(peak, row_peak(start));
            let decay = exp2(peak - top);
            peak = top;
            total *= decay;
            weighed = weigh_own(start, peak);
#for strip in strips
            workgroupBarrier();
{{ store_strip(strip) }}
            for (var channel = thread % TEAM; channel < KEYS; channel += TEAM) {
                float_rows[thread / TEAM * FLOAT_ROW_VALUES + channel] *= decay;
            }
            workgroupBarrier();
    #for i in down
        #for c in range(strip * per_strip, [(strip + 1) * per_strip, across] | min)
            sum{{ i }}_{{ c }} = coopLoadT<Sums>(&float_rows[(warp + {{ i }}u * SIDE) * FLOAT_ROW_VALUES + {{ c % per_strip }}u * SIDE], FLOAT_ROW_VALUES);
        #endfor
    #endfor
#endfor
        }
        total += weighed.x;

        for (var key = 0u; key < KEYS && holds_fragments(WARPS); key += SIDE) {
#for i in down
            let a{{ i }} = coopLoadT<Left>(&half_rows[(warp + {{ i }}u * SIDE) * HALF_ROW_VALUES + key], HALF_ROW_VALUES);
#endfor
#for c in range(across)
            let b{{ c }} = coopLoad<Right>(&value_tile[{{ c }}u * SIDE * HALF_ROW_VALUES + key], HALF_ROW_VALUES);
    #for i in down
            sum{{ i }}_{{ c }} = coopMultiplyAdd(a{{ i }}, b{{ c }}, sum{{ i }}_{{ c }});
    #endfor
#endfor
        }
        workgroupBarrier();
    }

    // A team adds up its threads' totals through the padding at the end of its row.
    let totals = thread / TEAM * FLOAT_ROW_VALUES + KEYS;
    float_rows[totals + thread % TEAM] = total;
#for strip in strips
{{ store_strip(strip) }}
    #if loop.first
    let scale = 1.0 / (0.0{% for member in range(team) %} + float_rows[totals + {{ member }}u]{% endfor %});
    #endif
    #for j in owned
    if {{ strip * key_tile // 8 }}u + own_octet({{ j }}u) < HEAD_OCTETS {
        finish(work, {{ strip * key_tile // 8 }}u + own_octet({{ j }}u), scale * floats_at(own_octet({{ j }}u)));
    }
    #endfor
    workgroupBarrier();
#endfor
}
