// Tiled attention on tensor cores. Each of four subgroups holds sixteen queries and their results as fragments.
// Fragments have no element access, so scores and weights pass through workgroup memory, where a query's team shares
// its softmax.
#include "common/attention_tiles.wgsl"
#include "common/fragments.wgsl"
#from "common/fragments.wgsl" import put, halves
#set team = threads // queries
#set down = range(16 // cooperative)
#set across = head_width // cooperative
#set loads = range((key_tile * head_width // 8 + threads - 1) // threads)
#set owned = range(key_tile // 8 // team)
#set strips = range((head_width + key_tile - 1) // key_tile)
#set per_strip = key_tile // cooperative

const WARPS = QUERIES / 16u;

// Every operand runs along its product's depth, so the values are transposed. The padding spreads rows over the
// memory banks. Each array is a multiple of 16 bytes long, which keeps them all aligned as Vulkan requires.
const KEY_STRIDE = 8u * HEAD + 8u;
const HALF_STRIDE = KEYS + 8u;
const FLOAT_STRIDE = KEYS + 4u;
var<workgroup> key_tile: array<f16, KEYS * KEY_STRIDE>;
var<workgroup> value_tile: array<f16, 8u * HEAD * HALF_STRIDE>;
// [query][key]. Queries come in and results go out the same way, in strips of `KEYS` channels.
var<workgroup> half_rows: array<f16, QUERIES * HALF_STRIDE>;
var<workgroup> float_rows: array<f32, QUERIES * FLOAT_STRIDE>;
{{ put("key_tile") }}
{{ put("value_tile", "HALF_STRIDE") }}
{{ put("half_rows") }}

// Rescaling fragments is slow, so the peak may lag by this much: weights reach 256, which f16 holds.
const SLACK = 8.0;
// The first element says that some query's peak has fallen further behind.
var<workgroup> stale: array<atomic<u32>, 4>;

// The `index`th of the octets that this thread looks after in its query's row.
fn own_octet(index: u32) -> u32 {
    return index * TEAM + thread % TEAM;
}

fn floats_at(octet: u32) -> Octet {
    let first = thread / TEAM * FLOAT_STRIDE + 8u * octet;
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
        put_half_rows(thread / TEAM * HALF_STRIDE + 8u * octet, halves_of_Octet(weights));
        result = vec2(result.x + dot(weights[0] + weights[1], ONES), max(result.y, peak_of(scores)));
    }
    return result;
}

// Stores one strip of the results, and waits until every thread can read it.
#macro store_strip(strip)
    if holds_fragments(WARPS) {
    #for i in down
        #for c in range(strip * per_strip, [(strip + 1) * per_strip, across] | min)
        coopStoreT(sum{{ i }}_{{ c }}, &float_rows[(warp + {{ i }}u * SIZE) * FLOAT_STRIDE + {{ c % per_strip }}u * SIZE], FLOAT_STRIDE);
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
    var next_key{{ i }} = fetch_keys(work, slot{{ i }} / HEAD, slot{{ i }} % HEAD);
    var next_value{{ i }} = fetch_values(work, slot{{ i }} % KEYS, slot{{ i }} / KEYS);
#endfor
    if thread == 0u {
        atomicStore(&stale[0], 0u);
    }
#for strip in strips
    #for j in owned
    let part{{ strip }}_{{ j }} = fetch_query(work, min({{ strip * key_tile // 8 }}u + own_octet({{ j }}u), HEAD - 1u));
    put_half_rows(thread / TEAM * HALF_STRIDE + 8u * own_octet({{ j }}u), {{ halves("query", "part" ~ strip ~ "_" ~ j) }});
    #endfor
    workgroupBarrier();
    #for i in down
        #for c in range(strip * per_strip, [(strip + 1) * per_strip, across] | min)
    let query{{ i }}_{{ c }} = coopLoadT<Left>(&half_rows[(warp + {{ i }}u * SIZE) * HALF_STRIDE + {{ c % per_strip }}u * SIZE], HALF_STRIDE);
    var sum{{ i }}_{{ c }} = Sums();
        #endfor
    #endfor
    workgroupBarrier();
#endfor

    // The peak is the same throughout a team, and the total is each thread's own.
    var peak = LOWEST;
    var total = 0.0;
    for (var start = 0u; start < params.keys; start += KEYS) {
#for i in loads
        if slot{{ i }} < KEYS * HEAD {
            put_key_tile(slot{{ i }} / HEAD * KEY_STRIDE + slot{{ i }} % HEAD * 8u, {{ halves("keys", "next_key" ~ i) }});
            put_value_tile(slot{{ i }} / KEYS * 8u * HALF_STRIDE + slot{{ i }} % KEYS, {{ halves("values", "next_value" ~ i) }});
        }
#endfor
        workgroupBarrier();
#for i in loads
        next_key{{ i }} = fetch_keys(work, start + KEYS + slot{{ i }} / HEAD, slot{{ i }} % HEAD);
        next_value{{ i }} = fetch_values(work, start + KEYS + slot{{ i }} % KEYS, slot{{ i }} / KEYS);
#endfor

        for (var key = 0u; key < KEYS && holds_fragments(WARPS); key += SIZE) {
#for i in down
            var scores{{ i }} = Sums();
#endfor
#for c in range(across)
            let b{{ c }} = coopLoad<Right>(&key_tile[key * KEY_STRIDE + {{ c }}u * SIZE], KEY_STRIDE);
    #for i in down
            scores{{ i }} = coopMultiplyAdd(query{{ i }}_{{ c }}, b{{ c }}, scores{{ i }});
    #endfor
#endfor
#for i in down
            coopStoreT(scores{{ i }}, &float_rows[(warp + {{ i }}u * SIZE) * FLOAT_STRIDE + key], FLOAT_STRIDE);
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
                float_rows[thread / TEAM * FLOAT_STRIDE + channel] *= decay;
            }
            workgroupBarrier();
    #for i in down
        #for c in range(strip * per_strip, [(strip + 1) * per_strip, across] | min)
            sum{{ i }}_{{ c }} = coopLoadT<Sums>(&float_rows[(warp + {{ i }}u * SIZE) * FLOAT_STRIDE + {{ c % per_strip }}u * SIZE], FLOAT_STRIDE);
        #endfor
    #endfor
#endfor
        }
        total += weighed.x;

        for (var key = 0u; key < KEYS && holds_fragments(WARPS); key += SIZE) {
#for i in down
            let a{{ i }} = coopLoadT<Left>(&half_rows[(warp + {{ i }}u * SIZE) * HALF_STRIDE + key], HALF_STRIDE);
#endfor
#for c in range(across)
            let b{{ c }} = coopLoad<Right>(&value_tile[{{ c }}u * SIZE * HALF_STRIDE + key], HALF_STRIDE);
    #for i in down
            sum{{ i }}_{{ c }} = coopMultiplyAdd(a{{ i }}, b{{ c }}, sum{{ i }}_{{ c }});
    #endfor
#endfor
        }
        workgroupBarrier();
    }

    // The team's totals meet in the padding of its row.
    let totals = thread / TEAM * FLOAT_STRIDE + KEYS;
    float_rows[totals + thread % TEAM] = total;
#for strip in strips
{{ store_strip(strip) }}
    #if loop.first
    let scale = 1.0 / (0.0{% for member in range(team) %} + float_rows[totals + {{ member }}u]{% endfor %});
    #endif
    #for j in owned
    if {{ strip * key_tile // 8 }}u + own_octet({{ j }}u) < HEAD {
        finish(work, {{ strip * key_tile // 8 }}u + own_octet({{ j }}u), scale * floats_at(own_octet({{ j }}u)));
    }
    #endfor
    workgroupBarrier();
#endfor
}
