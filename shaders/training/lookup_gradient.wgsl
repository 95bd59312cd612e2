// Adds each row of `upstream` to its input token's row of `out`. A thread owns one octet of `out`, and looks through
// the sequences for its token, so there are no atomics and the order of the sum is fixed.
//   upstream  [rows, width]
//   out       [vocabulary, width]
#include "training/common/positions.wgsl"

// The tokens of `THREADS` rows, so that each is read from the buffer once for the whole workgroup.
var<workgroup> tokens: array<u32, THREADS>;

fn run(group: u32) {
    let index = min(group * THREADS + thread, params.out_octets - 1u);
    let token = index / params.row_octets;
    var sum = Octet();
    for (var start = 0u; start < params.rows; start += THREADS) {
        tokens[thread] = input_of(min(start + thread, params.rows - 1u));
        workgroupBarrier();
        for (var place = 0u; place < min(THREADS, params.rows - start); place++) {
            if tokens[place] == token {
                sum += load_upstream((start + place) * params.row_octets + index % params.row_octets);
            }
        }
        workgroupBarrier();
    }
    if index == group * THREADS + thread {
        store_out(index, load_out(index) + sum);
    }
}
