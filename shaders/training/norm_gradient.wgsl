// LayerNorm's gradients. A workgroup takes a block of rows, one after another, and keeps what they add to the gain's
// and the shift's gradients in registers. `sum_items` then adds up the blocks, in an order that never changes.
//   x, upstream, plus, out  [rows, width]
//   vectors                 gain, shift
//   shares                  [blocks, 2, width]
#include "common/norm.wgsl"
#include "training/common/octets.wgsl"

#set held = range((width + 8 * threads - 1) // (8 * threads))
fn run(block: u32) {
    // Past the row's end, loads repeat its last octet. The gain is zero there, so they add to no sum over the row.
#for i in held
    let column{{ i }} = thread + {{ i }}u * THREADS;
    let place{{ i }} = min(column{{ i }}, ROW_OCTETS - 1u);
    let gain{{ i }} = padded(load_vectors(place{{ i }}), column{{ i }}, WIDTH, 0.0);
    var of_gain{{ i }} = Octet();
    var of_shift{{ i }} = Octet();
#endfor
    for (var row = block * params.block_rows; row < min((block + 1u) * params.block_rows, params.rows); row++) {
#for i in held
        let upstream{{ i }} = load_upstream(row * ROW_OCTETS + place{{ i }});
#endfor
        let own = centred(row);
        var level = 0.0;
        var along = 0.0;
#for i in held
        let normal{{ i }} = own.scale * own.x[{{ i }}];
        let pull{{ i }} = times(upstream{{ i }}, gain{{ i }});
        of_gain{{ i }} += times(upstream{{ i }}, normal{{ i }});
        of_shift{{ i }} += upstream{{ i }};
        level += dot(pull{{ i }}[0] + pull{{ i }}[1], ONES);
        along = add_octet_dot(along, pull{{ i }}, normal{{ i }});
#endfor
        // Normalising removes a row's mean and its length, so the gradient loses its parts along those two.
        level = team_sum(level, 0u) / f32(WIDTH);
        along = team_sum(along, 1u) / f32(WIDTH);
#for i in held
        if column{{ i }} < ROW_OCTETS {
            var value = own.scale * (centre(pull{{ i }}, level, column{{ i }}) - along * normal{{ i }});
            if params.has_plus == 1u {
                value += load_plus(row * ROW_OCTETS + column{{ i }});
            }
            store_out(row * ROW_OCTETS + column{{ i }}, value);
        }
#endfor
    }
#for i in held
    if column{{ i }} < ROW_OCTETS {
        store_shares(2u * block * ROW_OCTETS + column{{ i }}, of_gain{{ i }});
        store_shares((2u * block + 1u) * ROW_OCTETS + column{{ i }}, of_shift{{ i }});
    }
#endfor
}
