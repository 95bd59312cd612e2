// The pieces of LayerNorm over `width` channels, with its statistics in f32.
#from "common/reduce.wgsl" import reduction
const WIDTH = {{ width }}u;
const OCTETS = (WIDTH + 7u) / 8u;

fn sum_merge(a: f32, b: f32) -> f32 { return a + b; }
#if subgroups
fn sum_subgroup(value: f32) -> f32 { return subgroupAdd(value); }
#endif
{{ reduction("sum", "f32") }}

fn sum_of(x: Octet) -> f32 {
    return dot(x[0] + x[1], ONES);
}

fn squares_of(x: Octet) -> f32 {
    return dot(x[0], x[0]) + dot(x[1], x[1]);
}

// Octet `column` of a row less the mean, with zeros past the row's end.
fn centre(x: Octet, mean: f32, column: u32) -> Octet {
    let channel = 8u * column + vec4(0u, 1u, 2u, 3u);
    return Octet(
        select(vec4(0.0), x[0] - mean, channel < vec4(WIDTH)),
        select(vec4(0.0), x[1] - mean, channel + 4u < vec4(WIDTH)),
    );
}

#if epsilon is defined
fn scale_for(squares: f32) -> f32 {
    return inverseSqrt(squares / f32(WIDTH) + {{ epsilon }});
}
#endif

fn affine(x: Octet, gain: Octet, shift: Octet) -> Octet {
    return Octet(x[0] * gain[0], x[1] * gain[1]) + shift;
}
