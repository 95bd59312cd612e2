// Lets `matmul` multiply two f32 tensors, either of which may be stored transposed. It takes the place of
// `common/matmul_input.wgsl`, so the three products of a dense layer in training share the tiles of inference.
//
// The tiles want octets that run along the depth. Where a tensor's rows run across the depth instead, a thread gathers
// one column of eight rows. Its neighbours take the neighbouring columns, so each of the eight loads is coalesced, and
// no transposed copy is ever made.
#include "training/common/octets.wgsl"
alias Fetched = Octet;
alias Origin = u32;

#macro gather(tensor, row_octets, column)
    let first = {{ column }} / 8u;
    let quad = {{ column }} / 4u % 2u;
    return Octet(
    #for i in range(8)
        {{ tensor }}[min(8u * k + {{ i }}u, params.depth - 1u) * {{ row_octets }} + first][quad][{{ column }} % 4u],
    #endfor
    );
#endmacro

fn origin_of(row: u32) -> Origin {
    return row;
}

fn fetch_x(row: Origin, k: u32) -> Fetched {
#if form == "left_transposed"
{{ gather("x", "((params.rows + 7u) / 8u)", "row") }}
#else
    return x[row * params.depth_octets + min(k, params.depth_octets - 1u)];
#endif
}

fn without_padding(fetched: Fetched, row: Origin, k: u32) -> Fetched {
    return padded(fetched, k, params.depth, 0.0);
}

fn fetch_weight(column: u32, k: u32) -> Octet {
#if form == "right_transposed"
    return weight[min(column, params.columns - 1u) * params.depth_octets + k];
#else
{{ gather("weight", "params.column_octets", "column") }}
#endif
}

// Every thread takes the same branches here. As parameters they cost nothing beside the product, and save pipelines.
fn epilogue(index: u32, column: u32, sum: Octet) -> Octet {
    var value = padded(sum, column, params.columns, 0.0);
#if form == "left_transposed"
    value += load_out(index);
#else
    if params.has_bias == 1u {
        value += load_bias(column);
    }
    if params.has_residual == 1u {
        value += load_residual(index);
    }
#endif
    return value;
}
