// Adds one table, such as position codes, to every item of a batch. An item that is shorter than the table lines up
// with the table's end, and the rows before it (a class token's) get the table's values alone.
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
