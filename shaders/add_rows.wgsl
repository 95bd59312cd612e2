// Adds one table to every item of a batch. Items shorter than the table line up with its end.
//   x      [batch, item]
//   table  [length]
//   out    [batch, length]

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.count {
        return;
    }
    let place = index % params.length;
    let lead = params.length - params.item;
    var value = load_table(place);
    if place >= lead {
        value += load_x(index / params.length * params.item + place - lead);
    }
    store_out(index, value);
}
