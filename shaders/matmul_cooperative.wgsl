// The matrix product on tensor cores. The tile is cut into `warps` blocks, one to a subgroup.
#extends "common/matmul_tiles.wgsl"

#block storage
#include "common/fragments.wgsl"
#from "common/fragments.wgsl" import put, halves
const WARPS = {{ tile.warps[0] * tile.warps[1] }}u;
const WARP_ROWS = ROWS / {{ tile.warps[0] }}u;
const WARP_COLUMNS = 8u * COLUMNS / {{ tile.warps[1] }}u;

// Both tiles run along the depth, which is how every tensor core wants its operands.
// An extra octet on each row keeps a fragment's rows in different memory banks.
const STRIDE = 8u * DEPTH + 8u;
var<workgroup> x_tile: array<f16, ROWS * STRIDE>;
var<workgroup> weight_tile: array<f16, 8u * COLUMNS * STRIDE>;
{{ put("x_tile") }}
{{ put("weight_tile") }}

// Fragments have no element access, so sums leave through here, a strip of each block at a time.
const STRIP_ROWS = {{ tile.warps[0] }}u * SIZE;
const STRIP_STRIDE = 8u * COLUMNS + 4u;
var<workgroup> strips: array<f32, STRIP_ROWS * STRIP_STRIDE>;

fn stage_x(row: u32, octet: u32, fetched: Fetched) {
    put_x_tile(row * STRIDE + 8u * octet, {{ halves("x", "fetched") }});
}

fn stage_weight(column: u32, octet: u32, stored: Stored_weight) {
    put_weight_tile(column * STRIDE + 8u * octet, {{ halves("weight", "stored") }});
}

fn finish_strips(first_row: u32, first_column: u32) {
    workgroupBarrier();
    for (var item = thread; item < STRIP_ROWS * COLUMNS; item += THREADS) {
        let row = item / COLUMNS;
        let at = row * STRIP_STRIDE + 8u * (item % COLUMNS);
        let sum = Octet({% for i in range(8) %}strips[at + {{ i }}u], {% endfor %});
        finish(first_row + row / SIZE * WARP_ROWS + row % SIZE, first_column + item % COLUMNS, sum);
    }
    workgroupBarrier();
}
#endblock

#block start
    let warp_row = own_warp() / {{ tile.warps[1] }}u;
    let warp_column = own_warp() % {{ tile.warps[1] }}u * WARP_COLUMNS;
#for i in range(fragments[0])
    #for j in range(fragments[1])
    var sum{{ i }}_{{ j }} = Sums();
    #endfor
#endfor
#endblock

#block multiply
        for (var step = 0u; step < 8u * DEPTH && holds_fragments(WARPS); step += SIZE) {
#for j in range(fragments[1])
            let b{{ j }} = coopLoad<Right>(&weight_tile[(warp_column + {{ j }}u * SIZE) * STRIDE + step], STRIDE);
#endfor
#for i in range(fragments[0])
            let a{{ i }} = coopLoadT<Left>(&x_tile[(warp_row * WARP_ROWS + {{ i }}u * SIZE) * STRIDE + step], STRIDE);
    #for j in range(fragments[1])
            sum{{ i }}_{{ j }} = coopMultiplyAdd(a{{ i }}, b{{ j }}, sum{{ i }}_{{ j }});
    #endfor
#endfor
        }
#endblock

#block end
#for i in range(fragments[0])
    if holds_fragments(WARPS) {
    #for j in range(fragments[1])
        coopStoreT(sum{{ i }}_{{ j }}, &strips[warp_row * SIZE * STRIP_STRIDE + warp_column + {{ j }}u * SIZE], STRIP_STRIDE);
    #endfor
    }
    finish_strips(first_row + {{ i }}u * SIZE, first_column);
#endfor
#endblock
