// The frame of tiled attention. A workgroup takes one head of `THREADS` queries past all keys, a tile at a time.
// Each thread owns one query's online softmax, so no reduction crosses threads and no score reaches memory.
//   query, out    [batch, queries, ..]
//   keys, values  [batch, keys, ..]
// Each input has a stride and a start, in octets, since it may be part of a fused projection.
#include "common/softmax.wgsl"
const KEYS = {{ key_tile }}u;

#block storage
#endblock

#set loads = range((key_tile * head_width // 8 + threads - 1) // threads)
fn run(group: u32) {
    let tiles = (params.queries + THREADS - 1u) / THREADS;
    let item = group / tiles / HEADS;
    let head = group / tiles % HEADS * HEAD;
    let index = group % tiles * THREADS + thread;
    let row = item * params.queries + min(index, params.queries - 1u);
    let query_at = row * params.query_stride + params.query_start + head;

#for i in loads
    let slot{{ i }} = thread + {{ i }}u * THREADS;
    var next_key{{ i }}: Stored_keys;
    var next_value{{ i }}: Stored_values;
#endfor
#macro fetch(start)
    #for i in loads
        {
            let key = item * params.keys + min({{ start }} + slot{{ i }} / HEAD, params.keys - 1u);
            next_key{{ i }} = keys[key * params.keys_stride + params.keys_start + head + slot{{ i }} % HEAD];
            next_value{{ i }} = values[key * params.values_stride + params.values_start + head + slot{{ i }} % HEAD];
        }
    #endfor
#endmacro
{{ fetch("0u") }}

#block start
#endblock
    var peak = LOWEST;
    var total = 0.0;
    for (var start = 0u; start < params.keys; start += KEYS) {
#for i in loads
        if slot{{ i }} < KEYS * HEAD {
            stage(slot{{ i }}, widen_keys(next_key{{ i }}), widen_values(next_value{{ i }}));
        }
#endfor
        workgroupBarrier();
{{ fetch("start + KEYS") }}

#block score
#endblock
        var top = peak;
#for j in range(key_tile // 8)
        scores{{ j }} = mask(scores{{ j }}, start + {{ 8 * j }}u, 1u, params.keys);
        top = max(top, peak_of(scores{{ j }}));
#endfor
#block rescale
#endblock
#for j in range(key_tile // 8)
        let weights{{ j }} = weigh(scores{{ j }}, peak);
        total += dot(weights{{ j }}[0] + weights{{ j }}[1], ONES);
#endfor
#block mix
#endblock
        workgroupBarrier();
    }

#block end
#endblock
    if index < params.queries {
#for c in range(head_width // 8)
        store_out(row * HEADS * HEAD + head + {{ c }}u, (1.0 / total) * mixed{{ c }});
#endfor
    }
}
