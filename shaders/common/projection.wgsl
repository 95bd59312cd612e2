// A tile of rows times part of a weight `[depth in octets, columns]`, by a whole workgroup.
//
// The threads form `slices` of `lanes`. A slice takes every `slices`th octet of the depth, and a lane takes `each`
// columns, so neighbours read neighbouring weights and the same inputs. Weights arrive in bursts, and the next burst
// is on its way while one is multiplied. `src/gpu/lower/projection.rs` works out the sizes in `p`.

// Spelled out at each use: given two aliases of one array type, naga writes HLSL that defines it twice.
#macro burst_type(p)
array<Stored_{{ p.name }}, {{ p.burst * p.each }}>
{%- endmacro %}

// Defines `fetch_NAME` and `multiply_NAME`.
#macro projection(p)
#set name = p.name

// The weight's column for the workgroup's `column`. Those past the edge repeat the last.
fn column_of_{{ name }}(origin: Origin, column: u32) -> u32 {
    return min(origin.column + column / {{ p.run }}u * {{ p.gap }}u + column % {{ p.run }}u, {{ p.all_columns - 1 }}u);
}

fn slice_of_{{ name }}() -> u32 {
    return min(thread / {{ p.lanes }}u, {{ p.slices - 1 }}u);
}

// Weights do not depend on the input, so the first burst can be asked for before the input is ready.
fn fetch_{{ name }}(origin: Origin, step: u32) -> {{ burst_type(p) }} {
    let octet = origin.octet + slice_of_{{ name }}() + step * {{ p.slices }}u;
    #for i in range(p.each)
    let column{{ i }} = column_of_{{ name }}(origin, thread % {{ p.lanes }}u + {{ i * p.lanes }}u);
    #endfor
    return {{ burst_type(p) }}(
    #for step in range(p.burst)
        #for i in range(p.each)
        {{ name }}[min(octet + {{ step * p.slices }}u, {{ p.all_depth - 1 }}u) * {{ p.all_columns }}u + column{{ i }}],
        #endfor
    #endfor
    );
}

fn multiply_{{ name }}(origin: Origin, first: {{ burst_type(p) }}) -> array<f32, {{ rows * p.each }}> {
    var sums = array<f32, {{ rows * p.each }}>();
    var next = first;
    for (var step = 0u; step < {{ p.steps }}u; step += {{ p.burst }}u) {
        let burst = next;
        if step + {{ p.burst }}u < {{ p.steps }}u {
            next = fetch_{{ name }}(origin, step + {{ p.burst }}u);
        }
    #for step in range(p.burst)
        let octet{{ step }} = slice_of_{{ name }}() + (step + {{ step }}u) * {{ p.slices }}u;
        #if p.depth % (p.slices * p.burst) != 0
        if octet{{ step }} < {{ p.depth }}u
        #endif
        {
        #for i in range(p.each)
            let weight{{ i }} = widen_{{ name }}(burst[{{ step * p.each + i }}]);
        #endfor
        #for place in range(rows)
            let x{{ place }} = input_at({{ place }}u, octet{{ step }});
            #for i in range(p.each)
            sums[{{ place * p.each + i }}] = add_octet_dot(sums[{{ place * p.each + i }}], x{{ place }}, weight{{ i }});
            #endfor
        #endfor
        }
    #endfor
    }
    return sums;
}
#endmacro

// Also defines `project_NAME`, after which `result_of_NAME` gives any thread eight columns of a row.
#macro shared_projection(p)
#set name = p.name
{{ projection(p) }}

fn project_{{ name }}(origin: Origin, first: {{ burst_type(p) }}) {
    let sums = multiply_{{ name }}(origin, first);
    if thread < {{ p.slices * p.lanes }}u {
        let own = slice_of_{{ name }}() * {{ rows * p.columns }}u + thread % {{ p.lanes }}u;
    #for place in range(rows)
        #for i in range(p.each)
        partials[own + {{ place * p.columns + i * p.lanes }}u] = sums[{{ place * p.each + i }}];
        #endfor
    #endfor
    }
    workgroupBarrier();
}

fn result_of_{{ name }}(place: u32, octet: u32) -> Octet {
    var sum = Octet();
    for (var slice = 0u; slice < {{ p.slices }}u; slice++) {
        sum += partial_octet((slice * ROWS + place) * {{ p.columns }}u + 8u * octet);
    }
    return sum;
}
#endmacro

// Also defines `close_block`, which writes the product as one part of the `next` stream. It has a single slice,
// so its sums go straight from registers to memory.
#macro closing_projection(p)
{{ projection(p) }}

fn close_block(tile: Tile, part: u32, origin: Origin, first: {{ burst_type(p) }}) {
    let sums = multiply_{{ p.name }}(origin, first);
    let own = (part * params.rows + tile.first) * {{ p.columns }}u + thread;
    #for place in range(rows)
        #for i in range(p.each)
    if {{ place }}u < tile.count && thread + {{ i * p.lanes }}u < {{ p.columns }}u {
        next[own + {{ place * p.columns + i * p.lanes }}u] = sums[{{ place * p.each + i }}];
    }
        #endfor
    #endfor
}
#endmacro
