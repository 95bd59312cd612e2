// Max pool, an octet of one output cell to a thread.
//   x    [batch, height, width, channels]
//   out  [batch, out_height, out_width, channels]

// A maximum that passes on a NaN or an infinity, so that an f16 overflow reaches the logits.
fn larger(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return select(a, select(b, max(a, b), is_finite(b)), is_finite(a));
}

fn run(group: u32) {
    let index = group * THREADS + thread;
    if index >= params.out_octets {
        return;
    }
    let cell = index / params.channel_octets;
    let line = cell / params.out_width;
    let image = line / params.out_height;
    let corner = vec2<i32>(vec2(cell % params.out_width, line % params.out_height) * {{ stride }}u)
        - vec2<i32>(vec2(params.left, params.top));
    let last = vec2<i32>(vec2(params.width, params.height)) - 1;

    var best = Octet(vec4(LOWEST), vec4(LOWEST));
#for tap in range(size * size)
    {
        // Clamping repeats a pixel of the window, which leaves its maximum alone.
        let pixel = vec2<u32>(clamp(corner + vec2({{ tap % size }}, {{ tap // size }}), vec2(0), last));
        let row = (image * params.height + pixel.y) * params.width + pixel.x;
        let value = load_x(row * params.channel_octets + index % params.channel_octets);
        best = Octet(larger(best[0], value[0]), larger(best[1], value[1]));
    }
#endfor
    store_out(index, best);
}
