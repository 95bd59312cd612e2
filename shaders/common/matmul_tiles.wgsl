// The skeleton that `matmul` and `matmul_cooperative` extend, for products and convolutions alike: out = activate(x ·
// weight + bias + residual). A workgroup computes one tile of `out`, stepping along the depth (K). The next step's
// operands are loaded into registers while the current step's are multiplied.
//   x              [rows, depth], or a picture under a window
//   weight         [depth in octets, columns]: each octet is eight steps of one column's depth
//   vectors        bias
//   residual, out  [rows, columns]
// Training's products define a `form`, and have other operands and another epilogue.
#if form is defined
#include "training/common/operands.wgsl"
#else
#include "common/activation.wgsl"
#include "common/matmul_input.wgsl"

fn fetch_weight(column: u32, k: u32) -> Stored_weight {
    return weight[k * 8u * params.column_octets + column];
}

fn epilogue(index: u32, column: u32, sum: Octet) -> Octet {
    var value = sum + load_vectors(column);
    #if residual
    value += load_residual(index);
    #endif
    return activate(value);
}
#endif

const ROWS = {{ tile.rows }}u;
const COLUMN_OCTETS = {{ tile.columns // 8 }}u;
const DEPTH_OCTETS = {{ tile.depth // 8 }}u;

#block storage
#endblock

fn finish(row: u32, column: u32, sum: Octet) {
    if row < params.rows && column < params.column_octets {
        let index = row * params.column_octets + column;
        store_out(index, epilogue(index, column, sum));
    }
}

#set x_loads = range(tile.rows * tile.depth // 8 // threads)
#set weight_octets = tile.depth * tile.columns // 8
#set weight_loads = range((weight_octets + threads - 1) // threads)
fn run(group: u32) {
    let across = (params.column_octets + COLUMN_OCTETS - 1u) / COLUMN_OCTETS;
    let first_row = group / across * ROWS;
    let first_column = group % across * COLUMN_OCTETS;

    // Neighbouring threads load what lies together in memory. Rows and columns past the edge repeat the last one, and
    // are never stored.
#for i in x_loads
    #if form is defined and form == "left_transposed"
    let x_octet{{ i }} = (thread + {{ i }}u * THREADS) / ROWS;
    let x_row{{ i }} = (thread + {{ i }}u * THREADS) % ROWS;
    #else
    let x_octet{{ i }} = thread % DEPTH_OCTETS;
    let x_row{{ i }} = (thread + {{ i }}u * THREADS) / DEPTH_OCTETS;
    #endif
    let origin{{ i }} = origin_of(min(first_row + x_row{{ i }}, params.rows - 1u));
    var next_x{{ i }} = Fetched();
#endfor
#for i in weight_loads
    let weight_octet{{ i }} = (thread + {{ i }}u * THREADS) / (8u * COLUMN_OCTETS);
    let weight_column{{ i }} = (thread + {{ i }}u * THREADS) % (8u * COLUMN_OCTETS);
    let weight_at{{ i }} = min(8u * first_column + weight_column{{ i }}, 8u * params.column_octets - 1u);
    var next_weight{{ i }} = Stored_weight();
#endfor
// Used twice: for the first step, and then in the loop for the step after the current one.
#macro fetch(k)
    #for i in x_loads
        next_x{{ i }} = fetch_x(origin{{ i }}, {{ k }} + x_octet{{ i }});
    #endfor
    #for i in weight_loads
        // Past the end of the depth `x` is zero, so the clamped weight adds nothing.
        next_weight{{ i }} = fetch_weight(weight_at{{ i }}, min({{ k }} + weight_octet{{ i }}, params.depth_octets - 1u));
    #endfor
#endmacro
{{ fetch("0u") }}

#block start
#endblock
    for (var k = 0u; k < params.depth_octets; k += DEPTH_OCTETS) {
#for i in x_loads
        stage_x(x_row{{ i }}, x_octet{{ i }}, without_padding(next_x{{ i }}, origin{{ i }}, k + x_octet{{ i }}));
#endfor
#for i in weight_loads
    #if weight_octets < threads
        if thread < {{ weight_octets }}u {
            stage_weight(weight_column{{ i }}, weight_octet{{ i }}, next_weight{{ i }});
        }
    #else
        stage_weight(weight_column{{ i }}, weight_octet{{ i }}, next_weight{{ i }});
    #endif
#endfor
        workgroupBarrier();
{{ fetch("k + DEPTH_OCTETS") }}
#block multiply
#endblock
        workgroupBarrier();
    }
#block end
#endblock
}
