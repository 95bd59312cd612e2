// Writes one row of `out`: a token's embedding plus its position's code.
//   table      [width, vocabulary], as words; the logits' product reads the same buffer
//   positions  [length, width]
const EMBEDDING_OCTETS = {{ (width + 7) // 8 }}u;

fn table_value(channel: u32, token: u32) -> f32 {
    let index = channel * {{ (vocabulary + 7) // 8 * 8 }}u + token;
#if half_table
    return unpack2x16float(table[index / 2u] >> (16u * (index % 2u))).x;
#else
    return bitcast<f32>(table[index]);
#endif
}

fn embed(token: u32, position: u32, row: u32) {
    for (var column = thread; column < EMBEDDING_OCTETS; column += THREADS) {
        let value = Octet(
#for i in range(8)
            table_value(8u * column + {{ i }}u, token),
#endfor
        );
        store_out(row * EMBEDDING_OCTETS + column, value + load_positions(position * EMBEDDING_OCTETS + column));
    }
}
