// f16 storage as pairs packed into `u32` words, which needs no optional feature.
alias HalfOctet = vec4<u32>;

fn from_half(words: HalfOctet) -> Octet {
    return Octet(
        vec4(unpack2x16float(words.x), unpack2x16float(words.y)),
        vec4(unpack2x16float(words.z), unpack2x16float(words.w)),
    );
}

fn to_half(value: Octet) -> HalfOctet {
    return vec4(pack_quad(value[0]), pack_quad(value[1]));
}

// `pack2x16float` may truncate, which biases sums, and may saturate, which hides an overflow as 65,504. So this rounds
// to nearest even first, and stores an overflow as a NaN, which reaches the sampler's check on the logits.
fn pack_quad(value: vec4<f32>) -> vec2<u32> {
    let bits = bitcast<vec4<u32>>(value);
    let nearest = (bits + 0xfffu + ((bits >> vec4(13u)) & vec4(1u))) & vec4(0xffffe000u);
    let rounded = bitcast<vec4<f32>>(nearest);
    let nan = select(vec4(0u), vec4(0x7fffu), (bits & vec4(0x7fffffffu)) >= vec4(0x477ff000u));
    return vec2(pack2x16float(rounded.xy), pack2x16float(rounded.zw)) | nan.xz | (nan.yw << vec2(16u));
}

// Tests the exponent's bits, since compilers may assume that a comparison never meets a NaN.
fn is_finite(value: vec4<f32>) -> vec4<bool> {
    return (bitcast<vec4<u32>>(value) & vec4(0x7f800000u)) != vec4(0x7f800000u);
}
