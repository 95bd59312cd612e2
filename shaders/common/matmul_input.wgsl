// Reads the product's left operand, `x`. A convolution is an implicit GEMM: each row is the patch under the filter's
// window at one output pixel, gathered as it is needed. `k` counts octets along the depth.
//
// Every load is unconditional, from a clamped index, and padding is zeroed only when the value is used. With a branch
// around a load, some compilers would wait for it at once, and the prefetch would hide nothing.
#set pixels = window and window.pixels
alias Fetched = {{ "Octet" if pixels else "Stored_x" }};

#if window is none
alias Origin = u32;

fn origin_of(row: u32) -> Origin {
    return row * params.depth_octets;
}

fn fetch_x(origin: Origin, k: u32) -> Fetched {
    return x[origin + min(k, params.depth_octets - 1u)];
}

fn without_padding(fetched: Fetched, origin: Origin, k: u32) -> Fetched {
    return kept(fetched, k < params.depth_octets);
}
#else
struct Origin {
    image: u32,
    // The patch's top left pixel. Negative coordinates wrap, so one unsigned comparison finds padding on either side.
    corner: vec2<u32>,
}

fn origin_of(row: u32) -> Origin {
    let line = row / params.out_width;
    let cell = vec2(row % params.out_width, line % params.out_height);
    return Origin(line / params.out_height, cell * {{ window.stride }}u - vec2(params.left, params.top));
}

#if pixels
// The input picture's three channels are not padded to an octet. So each line of the patch is read as one run of
// values, rounded up to whole octets with whatever follows it; the weight has zeros for those extra values. This gives
// where octet `k` starts: the offset in values along a line of the picture, and that line.
fn place_of(origin: Origin, k: u32) -> vec2<u32> {
    const RUN_OCTETS = {{ (window.size * window.elements + 7) // 8 }}u;
    return vec2(origin.corner.x * {{ window.elements }}u + 8u * (k % RUN_OCTETS), origin.corner.y + k / RUN_OCTETS);
}

fn fetch_x(origin: Origin, k: u32) -> Fetched {
    let place = place_of(origin, k);
    let length = params.width * {{ window.elements }}u;
    let line = (origin.image * params.height + min(place.y, params.height - 1u)) * length;
    return Octet({% for i in range(8) %}x[line + min(place.x + {{ i }}u, length - 1u)], {% endfor %});
}

fn without_padding(fetched: Fetched, origin: Origin, k: u32) -> Fetched {
    let place = place_of(origin, k);
    let length = select(0u, params.width * {{ window.elements }}u, place.y < params.height && k < params.depth_octets);
    let first = place.x + vec4(0u, 1u, 2u, 3u);
    return Octet(select(vec4(0.0), fetched[0], first < vec4(length)), select(vec4(0.0), fetched[1], first + 4u < vec4(length)));
}

fn widen_x(value: Octet) -> Octet { return value; }
#else
// The pixel that octet `k` belongs to. The depth runs over the window's taps and, within a tap, the channels.
fn pixel_of(origin: Origin, k: u32) -> vec2<u32> {
    let tap = k / {{ window.elements }}u;
    return origin.corner + vec2(tap % {{ window.size }}u, tap / {{ window.size }}u);
}

fn fetch_x(origin: Origin, k: u32) -> Fetched {
    let pixel = min(pixel_of(origin, k), vec2(params.width, params.height) - 1u);
    return x[((origin.image * params.height + pixel.y) * params.width + pixel.x) * {{ window.elements }}u + k % {{ window.elements }}u];
}

fn without_padding(fetched: Fetched, origin: Origin, k: u32) -> Fetched {
    return kept(fetched, all(pixel_of(origin, k) < vec2(params.width, params.height)) && k < params.depth_octets);
}
#endif
#endif

fn kept(value: Fetched, keeps: bool) -> Fetched {
#if (tensors | selectattr("name", "eq", "x") | first).element == "HalfOctet"
    return select(Fetched(), value, keeps);
#else
    return Octet(select(vec4(0.0), value[0], keeps), select(vec4(0.0), value[1], keeps));
#endif
}
