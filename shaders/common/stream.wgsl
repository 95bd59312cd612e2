// The start of a decoder block (an attention or an MLP): reads the residual stream, and applies the block's LayerNorm.
//
// Workgroups cannot wait for each other, so a block does not add up its own output. It stores the stream as several
// parts whose sum is the true value, one for each head, MLP slice or range of depth, and the next block adds them up as
// it reads. Part 0 is the block's input plus its output projection's bias, so the residual sum needs no dispatch.
//   stream, next  [parts, rows, width], in f32
//   vectors       gain, shift, the block's last bias if there is a `next`, then the first projection's bias
const STREAM_QUADS = {{ width // 4 }}u;
const FIRST_BIAS_OCTET = {{ (3 if carries else 2) * width // 8 }}u;

#set team = [threads // rows, 64] | min
const ROW_THREADS = {{ team }}u;
#include "common/team.wgsl"

fn bias_at(octet: u32) -> Octet {
    return Octet(vectors[2u * (FIRST_BIAS_OCTET + octet)], vectors[2u * (FIRST_BIAS_OCTET + octet) + 1u]);
}

#set held = range((width // 4 + team - 1) // team)
// Adds up the stream's parts for the tile's rows, and puts the normalised rows in `inputs`. Several workgroups do this
// for the same rows, and the one for which `carries` is true also writes part 0 of the next stream.
fn normalize_stream(tile: Tile, carries: bool) {
    let place = thread / ROW_THREADS;
    let row = row_at(tile, place);
    var sum = 0.0;
#for i in held
    let quad{{ i }} = min(thread % ROW_THREADS + {{ i * team }}u, STREAM_QUADS - 1u);
    let owns{{ i }} = place < ROWS && thread % ROW_THREADS + {{ i * team }}u < STREAM_QUADS;
    let gain{{ i }} = vectors[quad{{ i }}];
    let shift{{ i }} = vectors[STREAM_QUADS + quad{{ i }}];
    #if carries
    let last_bias{{ i }} = vectors[2u * STREAM_QUADS + quad{{ i }}];
    #endif
    var x{{ i }} = vec4(0.0);
#endfor
    if place < ROWS {
#for part in range(parts)
    #for i in held
        x{{ i }} += stream[({{ part }}u * params.rows + row) * STREAM_QUADS + quad{{ i }}];
    #endfor
#endfor
    }
#for i in held
    sum += select(0.0, dot(x{{ i }}, ONES), owns{{ i }});
#endfor
    let mean = team_sum(sum, 0u) / {{ width }}.0;

    var squares = 0.0;
#for i in held
    squares = select(squares, add_dot(squares, x{{ i }} - mean, x{{ i }} - mean), owns{{ i }});
#endfor
    let scale = inverseSqrt(team_sum(squares, 1u) / {{ width }}.0 + {{ epsilon }});

#for i in held
    if owns{{ i }} {
        inputs[place * INPUT_QUADS + quad{{ i }}] = fma(scale * (x{{ i }} - mean), gain{{ i }}, shift{{ i }});
    }
    #if carries
    if owns{{ i }} && carries && place < tile.count {
        let carried = x{{ i }} + last_bias{{ i }};
        #for c in range(4)
        next[4u * (row * STREAM_QUADS + quad{{ i }}) + {{ c }}u] = carried[{{ c }}];
        #endfor
    }
    #endif
#endfor
    workgroupBarrier();
}
