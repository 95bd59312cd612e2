// LayerNorm, a row to a workgroup. The row stays in registers while its mean and then its variance are found.
//   x, out   [rows, width]
//   vectors  gain, shift
#set team = threads
#include "common/shuffle.wgsl"
#include "common/team.wgsl"
const WIDTH = {{ width }}u;
const ROW_OCTETS = (WIDTH + 7u) / 8u;

var<workgroup> partials: array<f32, 2u * THREADS>;

// Subtracts the mean from `x`, which is octet `column` of a row, and keeps the padding past the row's end at zero.
fn centre(x: Octet, mean: f32, column: u32) -> Octet {
    let channel = 8u * column + vec4(0u, 1u, 2u, 3u);
    return Octet(
        select(vec4(0.0), x[0] - mean, channel < vec4(WIDTH)),
        select(vec4(0.0), x[1] - mean, channel + 4u < vec4(WIDTH)),
    );
}

#set held = range((width + 8 * threads - 1) // (8 * threads))
fn run(row: u32) {
    var sum = 0.0;
#for i in held
    let column{{ i }} = thread + {{ i }}u * THREADS;
    var x{{ i }} = Octet();
    if column{{ i }} < ROW_OCTETS {
        x{{ i }} = load_x(row * ROW_OCTETS + column{{ i }});
    }
    sum += dot(x{{ i }}[0] + x{{ i }}[1], ONES);
#endfor
    let mean = team_sum(sum, 0u) / f32(WIDTH);

    var squares = 0.0;
#for i in held
    x{{ i }} = centre(x{{ i }}, mean, column{{ i }});
    squares = add_octet_dot(squares, x{{ i }}, x{{ i }});
#endfor
    let scale = inverseSqrt(team_sum(squares, 1u) / f32(WIDTH) + {{ epsilon }});

#for i in held
    if column{{ i }} < ROW_OCTETS {
        let gain = scale * load_vectors(column{{ i }});
        let shift = load_vectors(ROW_OCTETS + column{{ i }});
        store_out(row * ROW_OCTETS + column{{ i }}, Octet(x{{ i }}[0] * gain[0], x{{ i }}[1] * gain[1]) + shift);
    }
#endfor
}
