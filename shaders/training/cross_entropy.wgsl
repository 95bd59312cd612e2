// One position's weighted cross-entropy and its gradient, a row to a workgroup. The row is read twice: once for its
// highest logit and its total together, by the online softmax, and once for the gradient.
//   logits, out  [rows, vocabulary]
//   losses       [rows]
#include "training/common/octets.wgsl"
#include "training/common/positions.wgsl"

// Each is a highest logit, and the sum of e^(logit − that).
var<workgroup> partials: array<vec2<f32>, THREADS>;

fn merge(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    let peak = max(a.x, b.x);
    return vec2(peak, a.y * exp(a.x - peak) + b.y * exp(b.x - peak));
}

fn logits_at(row: u32, octet: u32) -> Octet {
    return padded(load_logits(row * params.row_octets + octet), octet, params.vocabulary, LOWEST);
}

fn run(row: u32) {
    var own = vec2(LOWEST, 0.0);
    for (var octet = thread; octet < params.row_octets; octet += THREADS) {
        let value = logits_at(row, octet);
        let pairs = max(value[0], value[1]);
        let peak = max(max(pairs.x, pairs.y), max(pairs.z, pairs.w));
        own = merge(own, vec2(peak, dot(exp(value[0] - peak) + exp(value[1] - peak), ONES)));
    }
    partials[thread] = own;
    workgroupBarrier();
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        if thread < half {
            partials[thread] = merge(partials[thread], partials[thread + half]);
        }
        workgroupBarrier();
    }

    let whole = partials[0];
    let wanted = target_of(row);
    let weight = weight_of(row);
    for (var octet = thread; octet < params.row_octets; octet += THREADS) {
        var value = logits_at(row, octet);
#for quad in range(2)
        let is_wanted{{ quad }} = vec4<f32>(channels_of(octet, {{ quad }}u) == vec4(wanted));
        value[{{ quad }}] = exp(value[{{ quad }}] - whole.x) / whole.y - is_wanted{{ quad }};
#endfor
        store_out(row * params.row_octets + octet, weight * value);
    }
    if thread == 0u {
        let logit = logits[row * params.row_octets + wanted / 8u][wanted / 4u % 2u][wanted % 4u];
        losses[row] = weight * (log(whole.y) + (whole.x - logit));
    }
}
