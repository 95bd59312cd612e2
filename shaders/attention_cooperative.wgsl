// Tiled attention on tensor cores. Subgroups hold their queries and results as fragments; scores and weights
// pass through workgroup memory, as [key][query], to the threads that own the softmax.
// Extra subgroups repeat a share of the queries, so any subgroup size is right.
#extends "common/attention_tiles.wgsl"

#block storage
#include "common/fragments.wgsl"
#from "common/fragments.wgsl" import put_octet
const TILE_STRIDE = 8u * HEAD + 8u;
const FLOAT_STRIDE = THREADS + 4u;
const HALF_STRIDE = THREADS + 8u;
var<workgroup> key_tile: array<f16, KEYS * TILE_STRIDE>;
var<workgroup> value_tile: array<f16, KEYS * TILE_STRIDE>;
var<workgroup> floats: array<f32, KEYS * FLOAT_STRIDE>;
var<workgroup> halves: array<f16, max(KEYS, 8u * HEAD) * HALF_STRIDE>;

// Rescaling fragments is slow, so the peak may lag by this much: weights reach 256, which f16 holds.
const SLACK = 8.0;
var<workgroup> stale: atomic<u32>;

fn stage(slot: u32, key: Octet, value: Octet) {
    let index = slot / HEAD * TILE_STRIDE + slot % HEAD * 8u;
{{ put_octet("value_tile", "index") }}
    stage_key(index, key);
}

fn stage_key(index: u32, value: Octet) {
{{ put_octet("key_tile", "index") }}
}

// Eight values of this thread's query.
fn own_floats(first: u32) -> Octet {
    return Octet({% for i in range(8) %}floats[(first + {{ i }}u) * FLOAT_STRIDE + thread], {% endfor %});
}

fn set_own_halves(first: u32, value: Octet) {
#for i in range(8)
    halves[(first + {{ i }}u) * HALF_STRIDE + thread] = f16(value[{{ i // 4 }}][{{ i % 4 }}]);
#endfor
}
#endblock

#block start
    let warp = subgroup % {{ warps }}u * (THREADS / {{ warps }}u);
#for c in range(head_width // 8)
    set_own_halves({{ 8 * c }}u, load_query(query_at + {{ c }}u));
#endfor
    if thread == 0u {
        atomicStore(&stale, 0u);
    }
    workgroupBarrier();
#for i in range(fragments[0])
    #for c in range(fragments[1])
    let query{{ i }}_{{ c }} = coopLoad<Left>(&halves[{{ c }}u * SIZE * HALF_STRIDE + warp + {{ i }}u * SIZE], HALF_STRIDE);
    var sum{{ i }}_{{ c }} = Sums();
    #endfor
#endfor
#endblock

#block score
        for (var key = 0u; key < KEYS; key += SIZE) {
#for c in range(fragments[1])
            let b{{ c }} = coopLoad<Right>(&key_tile[key * TILE_STRIDE + {{ c }}u * SIZE], TILE_STRIDE);
#endfor
#for i in range(fragments[0])
            var products{{ i }} = Sums();
    #for c in range(fragments[1])
            products{{ i }} = coopMultiplyAdd(query{{ i }}_{{ c }}, b{{ c }}, products{{ i }});
    #endfor
            coopStore(products{{ i }}, &floats[key * FLOAT_STRIDE + warp + {{ i }}u * SIZE], FLOAT_STRIDE);
#endfor
        }
        workgroupBarrier();
#for j in range(key_tile // 8)
        var scores{{ j }} = own_floats({{ 8 * j }}u);
#endfor
#endblock

#block rescale
        if start == 0u {
            peak = top;
        } else if top > peak + SLACK {
            atomicStore(&stale, 1u);
        }
        if workgroupUniformLoad(&stale) != 0u {
            atomicStore(&stale, 0u);
            let decay = exp2(peak - top);
            peak = top;
            total *= decay;
#for c in range(fragments[1])
    #for i in range(fragments[0])
            coopStore(sum{{ i }}_{{ c }}, &floats[warp + {{ i }}u * SIZE], FLOAT_STRIDE);
    #endfor
            workgroupBarrier();
            for (var channel = 0u; channel < SIZE; channel++) {
                floats[channel * FLOAT_STRIDE + thread] *= decay;
            }
            workgroupBarrier();
    #for i in range(fragments[0])
            sum{{ i }}_{{ c }} = coopLoad<Sums>(&floats[warp + {{ i }}u * SIZE], FLOAT_STRIDE);
    #endfor
            workgroupBarrier();
#endfor
        }
#endblock

#block mix
#for j in range(key_tile // 8)
        set_own_halves({{ 8 * j }}u, weights{{ j }});
#endfor
        workgroupBarrier();
        for (var key = 0u; key < KEYS; key += SIZE) {
#for c in range(fragments[1])
            let b{{ c }} = coopLoadT<Right>(&value_tile[key * TILE_STRIDE + {{ c }}u * SIZE], TILE_STRIDE);
#endfor
#for i in range(fragments[0])
            let a{{ i }} = coopLoad<Left>(&halves[key * HALF_STRIDE + warp + {{ i }}u * SIZE], HALF_STRIDE);
    #for c in range(fragments[1])
            sum{{ i }}_{{ c }} = coopMultiplyAdd(a{{ i }}, b{{ c }}, sum{{ i }}_{{ c }});
    #endfor
#endfor
        }
#endblock

#block end
#for c in range(fragments[1])
    #for i in range(fragments[0])
    coopStore(sum{{ i }}_{{ c }}, &floats[warp + {{ i }}u * SIZE], FLOAT_STRIDE);
    #endfor
    workgroupBarrier();
    #for j in range(cooperative // 8)
    let mixed{{ c * cooperative // 8 + j }} = own_floats({{ 8 * j }}u);
    #endfor
    workgroupBarrier();
#endfor
#endblock
