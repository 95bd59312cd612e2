// Multiplies a tile's rows, held in `inputs`, by one workgroup's part of a weight `[depth in octets, columns]`. A
// kernel has a `weight`, a `last_weight` or both, and WGSL has no generics, so these functions are written out for
// each.
//
// The threads form `slices` groups of `lanes` threads; these are not subgroups. A slice takes every `slices`th octet of
// the depth, and a lane takes `each` columns, so neighbouring threads read neighbouring weights and the same inputs. A
// thread loads `burst` octets of each column at a time, and loads the next burst while it multiplies the current one.
// `src/gpu/lower/projection.rs` works out the sizes in `p`.
// A burst's array type has no alias: given two aliases of one type, naga writes HLSL that defines it twice.
#for name, p in [["weight", weight], ["last_weight", last_weight]] if p is defined
#set octets = p.burst * p.each

// Maps a `column` of the workgroup's part to a column of the whole weight. Those past the edge repeat the last.
fn column_of_{{ name }}(origin: Origin, column: u32) -> u32 {
    return min(origin.column + column / {{ p.run }}u * {{ p.gap }}u + column % {{ p.run }}u, {{ p.all_columns - 1 }}u);
}

fn slice_of_{{ name }}() -> u32 {
    return min(thread / {{ p.lanes }}u, {{ p.slices - 1 }}u);
}

// Loads the burst that starts at `step`. Kernels load the first before their input is ready, to hide its latency.
fn fetch_{{ name }}(origin: Origin, step: u32) -> array<Stored_{{ name }}, {{ octets }}> {
    let octet = origin.octet + slice_of_{{ name }}() + step * {{ p.slices }}u;
    #for i in range(p.each)
    let column{{ i }} = column_of_{{ name }}(origin, thread % {{ p.lanes }}u + {{ i * p.lanes }}u);
    #endfor
    return array<Stored_{{ name }}, {{ octets }}>(
    #for step in range(p.burst)
        #for i in range(p.each)
        {{ name }}[min(octet + {{ step * p.slices }}u, {{ p.all_depth_octets - 1 }}u) * {{ p.all_columns }}u + column{{ i }}],
        #endfor
    #endfor
    );
}

// This thread's sums over its slice of the depth: [row, its columns].
fn multiply_{{ name }}(origin: Origin, first: array<Stored_{{ name }}, {{ octets }}>) -> array<f32, {{ rows * p.each }}> {
    const IS_WHOLE_BURSTS = {{ p.depth_octets }}u % {{ p.slices * p.burst }}u == 0u;
    var sums = array<f32, {{ rows * p.each }}>();
    var next = first;
    for (var step = 0u; step < {{ p.steps }}u; step += {{ p.burst }}u) {
        let burst = next;
        if step + {{ p.burst }}u < {{ p.steps }}u {
            next = fetch_{{ name }}(origin, step + {{ p.burst }}u);
        }
    #for step in range(p.burst)
        let octet{{ step }} = slice_of_{{ name }}() + (step + {{ step }}u) * {{ p.slices }}u;
        if IS_WHOLE_BURSTS | (octet{{ step }} < {{ p.depth_octets }}u) {
        #for i in range(p.each)
            let column{{ i }} = widen_{{ name }}(burst[{{ step * p.each + i }}]);
        #endfor
        #for place in range(rows)
            let x{{ place }} = input_at({{ place }}u, octet{{ step }});
            #for i in range(p.each)
            sums[{{ place * p.each + i }}] = add_octet_dot(sums[{{ place * p.each + i }}], x{{ place }}, column{{ i }});
            #endfor
        #endfor
        }
    #endfor
    }
    return sums;
}
#endfor
