// The matrix product on tensor cores. The tile is cut into `warps` blocks, one to a subgroup.
#extends "common/matmul_tiles.wgsl"

#block storage
#include "common/fragments.wgsl"
const WARPS = {{ tile.warps[0] * tile.warps[1] }}u;
const WARP_ROWS = ROWS / {{ tile.warps[0] }}u;
const WARP_COLUMNS = 8u * COLUMN_OCTETS / {{ tile.warps[1] }}u;

// Both tiles have the depth contiguous, which is how tensor cores want their operands. An extra octet on each row keeps
// a fragment's rows in different memory banks.
const TILE_ROW_VALUES = 8u * DEPTH_OCTETS + 8u;
var<workgroup> x_tile: array<f16, ROWS * TILE_ROW_VALUES>;
var<workgroup> weight_tile: array<f16, 8u * COLUMN_OCTETS * TILE_ROW_VALUES>;

// WGSL cannot index a fragment's elements, so the sums reach the epilogue through `strips`, `SIDE` rows of each
// subgroup's block at a time.
const STRIP_ROWS = {{ tile.warps[0] }}u * SIDE;
const STRIP_ROW_VALUES = 8u * COLUMN_OCTETS + 4u;
var<workgroup> strips: array<f32, STRIP_ROWS * STRIP_ROW_VALUES>;

fn stage_x(row: u32, octet: u32, fetched: Fetched) {
    let halves = halves_of_x(fetched);
#for i in range(8)
    x_tile[row * TILE_ROW_VALUES + 8u * octet + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
#endfor
}

fn stage_weight(column: u32, octet: u32, stored: Stored_weight) {
    let halves = halves_of_weight(stored);
#for i in range(8)
    weight_tile[column * TILE_ROW_VALUES + 8u * octet + {{ i }}u] = halves[{{ i // 4 }}][{{ i % 4 }}];
#endfor
}

fn finish_strips(first_row: u32, first_column: u32) {
    workgroupBarrier();
    for (var item = thread; item < STRIP_ROWS * COLUMN_OCTETS; item += THREADS) {
        let row = item / COLUMN_OCTETS;
        let at = row * STRIP_ROW_VALUES + 8u * (item % COLUMN_OCTETS);
        let sum = Octet({% for i in range(8) %}strips[at + {{ i }}u], {% endfor %});
        finish(first_row + row / SIDE * WARP_ROWS + row % SIDE, first_column + item % COLUMN_OCTETS, sum);
    }
    workgroupBarrier();
}
#endblock

#block start
    let warp_row = own_warp() / {{ tile.warps[1] }}u;
    let warp_column = own_warp() % {{ tile.warps[1] }}u * WARP_COLUMNS;
#for i in range(tile.rows // tile.warps[0] // fragments.side)
    #for j in range(tile.columns // tile.warps[1] // fragments.side)
    var sum{{ i }}_{{ j }} = Sums();
    #endfor
#endfor
#endblock

#block multiply
        for (var step = 0u; step < 8u * DEPTH_OCTETS && holds_fragments(WARPS); step += SIDE) {
#for j in range(tile.columns // tile.warps[1] // fragments.side)
            let b{{ j }} = coopLoad<Right>(&weight_tile[(warp_column + {{ j }}u * SIDE) * TILE_ROW_VALUES + step], TILE_ROW_VALUES);
#endfor
#for i in range(tile.rows // tile.warps[0] // fragments.side)
            let a{{ i }} = coopLoadT<Left>(&x_tile[(warp_row * WARP_ROWS + {{ i }}u * SIDE) * TILE_ROW_VALUES + step], TILE_ROW_VALUES);
    #for j in range(tile.columns // tile.warps[1] // fragments.side)
            sum{{ i }}_{{ j }} = coopMultiplyAdd(a{{ i }}, b{{ j }}, sum{{ i }}_{{ j }});
    #endfor
#endfor
        }
#endblock

#block end
#for i in range(tile.rows // tile.warps[0] // fragments.side)
    if holds_fragments(WARPS) {
    #for j in range(tile.columns // tile.warps[1] // fragments.side)
        coopStoreT(sum{{ i }}_{{ j }}, &strips[warp_row * SIDE * STRIP_ROW_VALUES + warp_column + {{ j }}u * SIDE], STRIP_ROW_VALUES);
    #endfor
    }
    finish_strips(first_row + {{ i }}u * SIDE, first_column);
#endfor
#endblock
