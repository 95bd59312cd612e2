// LayerNorm, a row to a workgroup. The row stays in registers between the two passes.
//   x, out   [rows, width]
//   vectors  gain, shift
#include "common/norm.wgsl"
#set held = range((width + 8 * threads - 1) // (8 * threads))

fn run(row: u32) {
    var sum = 0.0;
#for i in held
    let column{{ i }} = thread + {{ i }}u * THREADS;
    var x{{ i }} = Octet();
    if column{{ i }} < OCTETS {
        x{{ i }} = load_x(row * OCTETS + column{{ i }});
    }
    sum += sum_of(x{{ i }});
#endfor
    let mean = sum_all(sum) / f32(WIDTH);

    var squares = 0.0;
#for i in held
    x{{ i }} = centre(x{{ i }}, mean, column{{ i }});
    squares += squares_of(x{{ i }});
#endfor
    let scale = scale_for(sum_all(squares));

#for i in held
    if column{{ i }} < OCTETS {
        let gain = load_vectors(column{{ i }});
        let shift = load_vectors(OCTETS + column{{ i }});
        store_out(row * OCTETS + column{{ i }}, affine(scale * x{{ i }}, gain, shift));
    }
#endfor
}
