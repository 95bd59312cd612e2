// Adds every item of `x` to the start of `out`. A workgroup takes four octets of an item, which is one 128-byte line of
// the cache. Its threads divide the items among them, and then add up their sums in a tree.
//   x    [items, item]
//   out  [item, ..]
const ACROSS = 4u;

var<workgroup> partials: array<Octet, THREADS>;

fn run(group: u32) {
    let place = group * ACROSS + thread % ACROSS;
    var sum = Octet();
    for (var item = thread / ACROSS; item < params.items; item += THREADS / ACROSS) {
        sum += load_x(item * params.item_octets + min(place, params.item_octets - 1u));
    }
    for (var half = THREADS / 2u; half >= ACROSS; half /= 2u) {
        if thread >= half && thread < 2u * half {
            partials[thread] = sum;
        }
        workgroupBarrier();
        if thread < half {
            sum += partials[thread + half];
        }
    }
    if thread < ACROSS && place < params.item_octets {
        store_out(place, load_out(place) + sum);
    }
}
