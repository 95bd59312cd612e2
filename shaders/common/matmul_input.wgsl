// Reads the product's left operand. For a convolution its rows are windows, gathered as they are needed.
#if window is none
alias Origin = u32;

fn origin_of(row: u32) -> Origin {
    return row * params.depth;
}

fn fetch_x(origin: Origin, k: u32) -> Stored_x {
    return x[origin + k];
}
#else
struct Origin {
    image: u32,
    // Wraps below zero, so that one comparison finds padding on either side.
    corner: vec2<u32>,
}

fn origin_of(row: u32) -> Origin {
    let line = row / params.out_width;
    let cell = vec2(row % params.out_width, line % params.out_height);
    return Origin(line / params.out_height, cell * {{ window.stride }}u - vec2(params.left, params.top));
}

// Element `k` of a window, counted over its taps and then a pixel's elements.
fn tap(origin: Origin, k: u32) -> Stored_x {
    const SIZE = {{ window.size }}u;
    const ELEMENTS = {{ window.elements }}u;
    let cell = k / ELEMENTS;
    let pixel = origin.corner + vec2(cell % SIZE, cell / SIZE);
    if any(pixel >= vec2(params.width, params.height)) || cell >= SIZE * SIZE {
        return Stored_x();
    }
    return x[((origin.image * params.height + pixel.y) * params.width + pixel.x) * ELEMENTS + k % ELEMENTS];
}

#if window.pixels
// The picture's three channels are not padded, so an octet spans taps.
fn widen_x(value: Octet) -> Octet { return value; }

fn fetch_x(origin: Origin, k: u32) -> Octet {
    return Octet({% for i in range(8) %}tap(origin, 8u * k + {{ i }}u), {% endfor %});
}
#else
fn fetch_x(origin: Origin, k: u32) -> Stored_x {
    return tap(origin, k);
}
#endif
#endif
alias Fetched = {{ "Octet" if window and window.pixels else "Stored_x" }};
