// MurmurHash3's finaliser, over a golden-ratio counter.
fn hash(state: u32, value: vec4<u32>) -> vec4<u32> {
    var x = state + (value + 1u) * 0x9e3779b9u;
    x = (x ^ (x >> vec4(16u))) * 0x85ebca6bu;
    x = (x ^ (x >> vec4(13u))) * 0xc2b2ae35u;
    return x ^ (x >> vec4(16u));
}
