// Cuts pictures into squares, each of which becomes one row.
//   pixels  [batch, height, line_values], unpadded
//   out     [batch, out_height, out_width, size × run], where `run` is the values in one line of a square
#include "training/common/octets.wgsl"

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.out_octets {
        return;
    }
    let row = index / params.row_octets;
    let band = row / params.out_width;
    let top = band / params.out_height * params.height + band % params.out_height * params.size;
    let corner = top * params.line_values + row % params.out_width * params.run;
    let width = params.size * params.run;
#for quad in range(2)
    let columns{{ quad }} = min(channels_of(index % params.row_octets, {{ quad }}u), vec4(width - 1u));
    let at{{ quad }} = corner + columns{{ quad }} / params.run * params.line_values + columns{{ quad }} % params.run;
#endfor
    let value = Octet({% for i in range(8) %}pixels[at{{ i // 4 }}[{{ i % 4 }}]], {% endfor %});
    store_out(index, padded(value, index % params.row_octets, width, 0.0));
}
