// Adds one table to every item of a batch. Items shorter than the table line up with its end.
//   x      [batch, item]
//   table  [length]
//   out    [batch, length]

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.out_octets {
        return;
    }
    let place = index % params.table_octets;
    let lead = params.table_octets - params.item_octets;
    var value = load_table(place);
    if place >= lead {
        value += load_x(index / params.table_octets * params.item_octets + place - lead);
    }
    store_out(index, value);
}
