// Ends a decoder block: multiplies `inputs` by this workgroup's rows of `last_weight`, the output projection, and
// writes the result as one part of the `next` stream (see `stream.wgsl`). Each thread sums its columns over all those
// rows, so no reduction between threads is needed.
#set p = last_weight
fn close_block(tile: Tile, part: u32, origin: Origin, first: array<Stored_last_weight, {{ p.burst * p.each }}>) {
    let sums = multiply_last_weight(origin, first);
    let own = (part * params.rows + tile.first) * {{ p.columns }}u + thread;
#for place in range(rows)
    #for i in range(p.each)
    if {{ place }}u < tile.count && thread + {{ i * p.lanes }}u < {{ p.columns }}u {
        next[own + {{ place * p.columns + i * p.lanes }}u] = sums[{{ place * p.each + i }}];
    }
    #endfor
#endfor
}
