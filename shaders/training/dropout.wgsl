// Zeroes random values, or whole items, scales up the rest, and adds `plus`. No mask is stored: the gradient's launch
// hashes the same numbers again.
//   x, plus, out  [batch, tokens, width]
//   seeds         [batch]
#include "common/hash.wgsl"
#include "training/common/octets.wgsl"

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.out_octets {
        return;
    }
    let row = index / params.row_octets;
    let stream = hash(u32(seeds[row / params.tokens]), vec4(params.site)).x;
    var value = bitcast<f32>(params.scale) * load_x(index);
#for quad in range(2)
    let places{{ quad }} = row % params.tokens * params.width + channels_of(index % params.row_octets, {{ quad }}u);
    let draws{{ quad }} = hash(stream, select(places{{ quad }}, vec4(0u), params.whole_items == 1u));
    value[{{ quad }}] = select(vec4(0.0), value[{{ quad }}], draws{{ quad }} >= vec4(params.threshold));
#endfor
    if params.has_plus == 1u {
        value += load_plus(index);
    }
    store_out(index, value);
}
