// A decoder's MLP block for one token, fused: each workgroup normalises the stream, computes a slice of the
// hidden layer, and writes that slice's part of the result.
//   inner    [width, hidden]
//   outer    [hidden, width]
//   vectors  gain, shift, inner bias, outer bias
//   out      [sequences, slices, width]
#include "common/activation.wgsl"
#include "common/stream.wgsl"
#from "common/project.wgsl" import prefetch, project
const SLICES = {{ slices }}u;
const SLICE = {{ inner.columns }}u;

fn run(group: u32) {
    let slice = group % SLICES;
    let column = slice * SLICE + thread % SLICE;
{{ prefetch(inner, "column", "SLICES * SLICE") }}
{{ prefetch(outer, "8u * slice * SLICE * OCTETS + thread % OCTETS", "OCTETS") }}
    let inner_bias = load_vectors(2u * OCTETS + column);
    let outer_bias = load_vectors(2u * OCTETS + SLICES * SLICE + thread % OCTETS);

    let x = normalize_stream(group / SLICES);
{{ project(inner, "activation_at") }}
    set_activations(activate(inner_sum + inner_bias), SLICE);
{{ project(outer, "activation_at") }}

    if slice == 0u {
        outer_sum += x + outer_bias;
    }
    if thread < OCTETS {
        store_out(group * OCTETS + thread, outer_sum);
    }
}
