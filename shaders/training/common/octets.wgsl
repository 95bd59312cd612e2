// An octet is a matrix to WGSL, which has no arithmetic on a matrix's values one by one.
fn times(a: Octet, b: Octet) -> Octet {
    return Octet(a[0] * b[0], a[1] * b[1]);
}

// The numbers of the channels in one quad (0 or 1) of a row's octet.
fn channels_of(octet: u32, quad: u32) -> vec4<u32> {
    return 8u * octet + 4u * quad + vec4(0u, 1u, 2u, 3u);
}

// `value` is octet `octet` of a row. Its channels from `count` on become `padding`.
fn padded(value: Octet, octet: u32, count: u32, padding: f32) -> Octet {
    return Octet(
        select(vec4(padding), value[0], channels_of(octet, 0u) < vec4(count)),
        select(vec4(padding), value[1], channels_of(octet, 1u) < vec4(count)),
    );
}
