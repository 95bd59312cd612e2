// GELU or, with `has_upstream`, the upstream gradient times GELU's slope.
//   x, upstream, out  [rows, width]
#set activation = "gelu"
#include "common/activation.wgsl"
#include "training/common/octets.wgsl"

fn slope(x: vec4<f32>) -> vec4<f32> {
    return normal_below(x) + 0.39894228 * x * exp(-0.5 * x * x);
}

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.out_octets {
        return;
    }
    let value = load_x(index);
    if params.has_upstream == 1u {
        store_out(index, times(load_upstream(index), Octet(slope(value[0]), slope(value[1]))));
    } else {
        store_out(index, activate(value));
    }
}
