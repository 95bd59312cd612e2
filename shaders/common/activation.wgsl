fn activate(x: Octet) -> Octet {
#if activation == "relu"
    return Octet(relu(x[0]), relu(x[1]));
#elif activation == "gelu"
    return Octet(gelu(x[0]), gelu(x[1]));
#else
    return x;
#endif
}

// An f16 overflow is stored as a NaN, which must reach the logits. A bare `max` could turn it into a plausible zero.
fn relu(x: vec4<f32>) -> vec4<f32> {
    return select(x, max(x, vec4(0.0)), is_finite(x));
}

fn gelu(x: vec4<f32>) -> vec4<f32> {
    return x * normal_below(x);
}

// The chance that a normal variate is below `x`, by Abramowitz and Stegun's 7.1.26 for erf, whose error is under 1.5e-7.
fn normal_below(x: vec4<f32>) -> vec4<f32> {
    let z = abs(x) * 0.70710678;
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-z * z);
    return select(1.0 - tail, tail, x < vec4(0.0));
}
