// LayerNorm, a row to a workgroup. The row stays in registers while its mean and then its variance are found.
//   x, out   [rows, width]
//   vectors  gain, shift
#include "common/norm.wgsl"

fn run(row: u32) {
    let own = centred(row);
#for i in range((width + 8 * threads - 1) // (8 * threads))
    let column{{ i }} = thread + {{ i }}u * THREADS;
    if column{{ i }} < ROW_OCTETS {
        let x = own.x[{{ i }}];
        let gain = own.scale * load_vectors(column{{ i }});
        let shift = load_vectors(ROW_OCTETS + column{{ i }});
        store_out(row * ROW_OCTETS + column{{ i }}, Octet(x[0] * gain[0], x[1] * gain[1]) + shift);
    }
#endfor
}
