// What LayerNorm and its gradient share. A workgroup holds a row in its threads' registers, an octet at a time each.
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
// This thread's part of a row of `x`, less the row's mean. Its `i`th octet is the row's `thread + i * THREADS`.
struct Centred {
    x: array<Octet, {{ held | length }}>,
    // One over the row's deviation.
    scale: f32,
}

fn centred(row: u32) -> Centred {
    var own = Centred();
    var sum = 0.0;
#for i in held
    let column{{ i }} = thread + {{ i }}u * THREADS;
    if column{{ i }} < ROW_OCTETS {
        own.x[{{ i }}] = load_x(row * ROW_OCTETS + column{{ i }});
    }
    sum += dot(own.x[{{ i }}][0] + own.x[{{ i }}][1], ONES);
#endfor
    let mean = team_sum(sum, 0u) / f32(WIDTH);

    var squares = 0.0;
#for i in held
    own.x[{{ i }}] = centre(own.x[{{ i }}], mean, column{{ i }});
    squares = add_octet_dot(squares, own.x[{{ i }}], own.x[{{ i }}]);
#endfor
    own.scale = inverseSqrt(team_sum(squares, 1u) / f32(WIDTH) + {{ epsilon }});
    return own;
}
