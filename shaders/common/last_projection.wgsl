// Ends a decoder block: writes the product with `last_weight` as one part of the `next` stream. Each thread takes the
// whole depth of its columns, so its sums go straight from registers to memory.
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
