// The frame of the matrix product and convolution: out = activate(x · weight + bias + residual).
// A workgroup computes one tile. Each step's operands are fetched into registers while the last step's multiply.
//   x              [rows, depth], or a picture under a window
//   weight         [depth, columns]
//   vectors        bias
//   residual, out  [rows, columns]
// `params.depth` and `params.columns` count octets.
#include "common/activation.wgsl"
#include "common/matmul_input.wgsl"
const ROWS = {{ tile.rows }}u;
const COLUMNS = {{ tile.columns // 8 }}u;
const DEPTH = {{ tile.depth // 8 }}u;

#block storage
#endblock

fn finish(row: u32, column: u32, sum: Octet) {
    if row < params.rows && column < params.columns {
        let index = row * params.columns + column;
        store_out(index, activate(sum + load_vectors(column){{ " + load_residual(index)" if residual else "" }}));
    }
}

#set x_loads = range(tile.rows * tile.depth // 8 // threads)
#set weight_loads = range(tile.depth * tile.columns // 8 // threads)
fn run(group: u32) {
    let across = (params.columns + COLUMNS - 1u) / COLUMNS;
    let first_row = group / across * ROWS;
    let first_column = group % across * COLUMNS;

    // Rows and columns past the edge repeat the last one, and are never stored.
    let x_octet = thread % DEPTH;
    let weight_column = min(first_column + thread % COLUMNS, params.columns - 1u);
#for i in x_loads
    let x_row{{ i }} = (thread + {{ i }}u * THREADS) / DEPTH;
    let origin{{ i }} = origin_of(min(first_row + x_row{{ i }}, params.rows - 1u));
    var next_x{{ i }} = Fetched();
#endfor
#for i in weight_loads
    let weight_row{{ i }} = (thread + {{ i }}u * THREADS) / COLUMNS;
    var next_weight{{ i }} = Stored_weight();
#endfor
#macro fetch(k)
    #for i in x_loads
        next_x{{ i }} = Fetched();
        if {{ k }} + x_octet < params.depth {
            next_x{{ i }} = fetch_x(origin{{ i }}, {{ k }} + x_octet);
        }
    #endfor
    #for i in weight_loads
        // Past the last row, `x` is zero.
        next_weight{{ i }} = weight[min(8u * ({{ k }}) + weight_row{{ i }}, 8u * params.depth - 1u) * params.columns + weight_column];
    #endfor
#endmacro
{{ fetch("0u") }}

#block start
#endblock
    for (var k = 0u; k < params.depth; k += DEPTH) {
#for i in x_loads
        stage_x(x_row{{ i }}, x_octet, widen_x(next_x{{ i }}));
#endfor
#for i in weight_loads
        stage_weight(weight_row{{ i }}, thread % COLUMNS, widen_weight(next_weight{{ i }}));
#endfor
        workgroupBarrier();
{{ fetch("k + DEPTH") }}
#block multiply
#endblock
        workgroupBarrier();
    }
#block end
#endblock
}
