// The matrix product without tensor cores: each thread keeps `thread_rows` × 8 sums in registers. Small tiles also
// split each step's depth among `slices` groups of threads, whose sums are added at the end.
#extends "common/matmul_tiles.wgsl"

#block storage
const SLICES = {{ tile.slices }}u;
const ROW_THREADS = ROWS / {{ tile.thread_rows }}u;
const SLICE_THREADS = ROW_THREADS * COLUMN_OCTETS;
const SLICE_QUADS = 2u * DEPTH_OCTETS / SLICES;

// `tiles` holds x as [quad of depth][row], and then the weight as [quad of depth][column % 8][column / 8].
const X_QUADS = 2u * DEPTH_OCTETS * ROWS;
var<workgroup> tiles: array<vec4<f32>, X_QUADS + 16u * DEPTH_OCTETS * COLUMN_OCTETS>;

// Neighbouring threads store the octets of one row. An XOR of the row with this spreads them over the memory banks.
fn swizzle(octet: u32) -> u32 {
    return (octet * max(8u / DEPTH_OCTETS, 1u)) % 8u;
}

fn stage_x(row: u32, octet: u32, fetched: Fetched) {
    let value = widen_x(fetched);
    let index = 2u * octet * ROWS + (row ^ swizzle(octet));
    tiles[index] = value[0];
    tiles[index + ROWS] = value[1];
}

// The index in `tiles` of column `8 * columns_octet + place`. The XOR spreads neighbouring columns over the banks.
fn weight_index(quad: u32, columns_octet: u32, place: u32) -> u32 {
    return X_QUADS + (8u * quad + place) * COLUMN_OCTETS + (columns_octet ^ (place % COLUMN_OCTETS));
}

fn stage_weight(column: u32, octet: u32, stored: Stored_weight) {
    let value = widen_weight(stored);
    tiles[weight_index(2u * octet, column / 8u, column % 8u)] = value[0];
    tiles[weight_index(2u * octet + 1u, column / 8u, column % 8u)] = value[1];
}
#endblock

#block start
    let column = thread % COLUMN_OCTETS;
    let row = thread % SLICE_THREADS / COLUMN_OCTETS;
    let slice = thread / SLICE_THREADS;
#for i in range(tile.thread_rows)
    var sum{{ i }} = Octet();
#endfor
#endblock

#block multiply
        for (var step = 0u; step < SLICE_QUADS; step++) {
            let quad = slice * SLICE_QUADS + step;
            let left = quad * ROWS + (row ^ swizzle(quad / 2u));
#for i in range(tile.thread_rows)
            let a{{ i }} = tiles[left + {{ i }}u * ROW_THREADS];
#endfor
#for j in range(8)
            let b{{ j }} = tiles[weight_index(quad, column, {{ j }}u)];
    #for i in range(tile.thread_rows)
            sum{{ i }}[{{ j // 4 }}][{{ j % 4 }}] = add_dot(sum{{ i }}[{{ j // 4 }}][{{ j % 4 }}], a{{ i }}, b{{ j }});
    #endfor
#endfor
        }
#endblock

#block end
#for i in range(tile.thread_rows)
    #if tile.slices > 1
    tiles[thread] = sum{{ i }}[0];
    tiles[THREADS + thread] = sum{{ i }}[1];
    workgroupBarrier();
    if slice == 0u {
        for (var other = thread + SLICE_THREADS; other < THREADS; other += SLICE_THREADS) {
            sum{{ i }} += Octet(tiles[other], tiles[THREADS + other]);
        }
    }
    workgroupBarrier();
    #endif
    if slice == 0u {
        finish(first_row + row + {{ i }}u * ROW_THREADS, first_column + column, sum{{ i }});
    }
#endfor
#endblock
