// Tiled attention on plain arithmetic. A thread holds its query and result in registers,
// and every read of the tile is a broadcast.
#extends "common/attention_tiles.wgsl"

#block storage
var<workgroup> key_tile: array<Octet, KEYS * HEAD>;
var<workgroup> value_tile: array<Octet, KEYS * HEAD>;

fn stage(slot: u32, key: Octet, value: Octet) {
    key_tile[slot] = key;
    value_tile[slot] = value;
}

// `sum` plus the dot product of two octets, as a chain of multiply-adds.
fn add_dot(sum: f32, a: Octet, b: Octet) -> f32 {
    return sum{% for i in range(8) %} + a[{{ i // 4 }}][{{ i % 4 }}] * b[{{ i // 4 }}][{{ i % 4 }}]{% endfor %};
}
#endblock

#block start
#for c in range(head_width // 8)
    let query{{ c }} = load_query(query_at + {{ c }}u);
    var mixed{{ c }} = Octet();
#endfor
#endblock

#block score
#for j in range(key_tile // 8)
        var scores{{ j }} = Octet();
    #for c in range(head_width // 8)
        scores{{ j }} = Octet(
        #for i in range(8)
            add_dot(scores{{ j }}[{{ i // 4 }}][{{ i % 4 }}], query{{ c }}, key_tile[{{ 8 * j + i }}u * HEAD + {{ c }}u]),
        #endfor
        );
    #endfor
#endfor
#endblock

#block rescale
        let decay = exp2(peak - top);
        peak = top;
        total *= decay;
#for c in range(head_width // 8)
        mixed{{ c }} *= decay;
#endfor
#endblock

#block mix
#for key in range(key_tile)
    #for c in range(head_width // 8)
        mixed{{ c }} += weights{{ key // 8 }}[{{ key % 8 // 4 }}][{{ key % 4 }}] * value_tile[{{ key }}u * HEAD + {{ c }}u];
    #endfor
#endfor
#endblock
