// Drops the start of each item, such as a class token's row.
//   x    [batch, lead + item]
//   out  [batch, item]

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index < params.out_octets {
        store_out(index, load_x(index + (index / params.item_octets + 1u) * params.lead_octets));
    }
}
