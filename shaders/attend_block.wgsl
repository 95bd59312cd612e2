// A decoder's attention block for one token, fused: each workgroup normalises the stream, projects it to one
// head, attends, and writes that head's part of the result. With a cache it is self-attention.
// With the keys in several `splits` it stops after attending, and `matvec` merges and projects.
//   inner         [width, width], or 3 × width with a cache
//   keys, values  [batch, keys, width]
//   outer         [width, width]
//   vectors       gain, shift, inner bias, outer bias
//   out           [sequences, heads, width], or when split [sequences, splits, heads, head + 1]
#include "common/stream.wgsl"
#include "common/attend_keys.wgsl"
#from "common/project.wgsl" import prefetch, project
const SPLITS = {{ splits }}u;
const PROJECTIONS = {{ 3 if cached else 1 }}u;

fn run(group: u32) {
    let head = group % HEADS;
    let sequence = group / HEADS / SPLITS;
    let own_column = head * HEAD + thread % HEAD;
    let projection = thread / HEAD % PROJECTIONS;
{{ prefetch(inner, "projection * OCTETS + own_column", "PROJECTIONS * OCTETS") }}
    let inner_bias = load_vectors((2u + projection) * OCTETS + own_column);
#if cached
    let position = cursors[sequence].position;
#endif

    let x = normalize_stream(sequence);
{{ project(inner, "activation_at") }}
    inner_sum += inner_bias;
#if splits == 1
{{ prefetch(outer, "8u * head * HEAD * OCTETS + thread % OCTETS", "OCTETS") }}
    let outer_bias = load_vectors((2u + PROJECTIONS) * OCTETS + thread % OCTETS);
#endif

#if cached
    let first_key = sequence * params.keys;
    let count = position + 1u;
    if thread / HEAD == 1u {
        store_keys((first_key + position) * OCTETS + own_column, inner_sum);
    } else if thread / HEAD == 2u {
        store_values((first_key + position) * OCTETS + own_column, inner_sum);
    }
    storageBarrier();
#else
    let split = group / HEADS % SPLITS;
    let start = split * params.keys / SPLITS;
    let first_key = sequence / params.queries * params.keys + start;
    let count = (split + 1u) * params.keys / SPLITS - start;
#endif
    publish(inner_sum);
    let attended = attend_keys(published(thread % HEAD), head, first_key, count);

#if splits == 1
    set_activations(attended.mixed, HEAD);
{{ project(outer, "activation_at") }}
    if head == 0u {
        outer_sum += x + outer_bias;
    }
    if thread < OCTETS {
        store_out(group * OCTETS + thread, outer_sum);
    }
#else
    if thread < HEAD {
        store_out(group * (HEAD + 1u) + thread, attended.mixed);
    } else if thread == HEAD {
        store_out(group * (HEAD + 1u) + HEAD, Octet(vec4(attended.level), vec4(0.0)));
    }
#endif
}
