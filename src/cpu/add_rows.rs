pub fn add_rows(x: &[f32], table: &[f32], out: &mut [f32]) {
    let item = x.len() / (out.len() / table.len());
    for (out, x) in out.chunks_mut(table.len()).zip(x.chunks(item)) {
        out.copy_from_slice(table);
        out[table.len() - item..].iter_mut().zip(x).for_each(|(out, x)| *out += x);
    }
}
