// Embeds whole sequences: each input token's row of `table`, plus its position's row of `positions`.
//   out  [batch, length, width]
#include "training/common/positions.wgsl"

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.out_octets {
        return;
    }
    let token = input_of(index / params.row_octets);
    let embedding = load_table(token * params.row_octets + index % params.row_octets);
    store_out(index, embedding + load_positions(index % params.item_octets));
}
