// The residual stream of a fused decoder step. Workgroups cannot wait for each other, so each writes its own
// part of a block's result, and every workgroup of the next dispatch adds the parts up.
//   stream   [sequences, parts, width]
//   vectors  gain, shift, then the kernel's biases
#include "common/norm.wgsl"
#include "common/fold.wgsl"

// The vector that the next projection reads.
var<workgroup> activations: array<f32, {{ activations }}>;

fn activation_at(row: u32) -> f32 {
    return activations[row];
}

// Takes an octet from each of the first `columns` threads. Its last readers have since passed a barrier.
fn set_activations(value: Octet, columns: u32) {
    if thread < columns {
#for i in range(8)
        activations[8u * thread + {{ i }}u] = value[{{ i // 4 }}][{{ i % 4 }}];
#endfor
    }
    workgroupBarrier();
}

#if epsilon is defined
// Puts the normalised stream in `activations`. The first `OCTETS` threads get the stream itself.
fn normalize_stream(sequence: u32) -> Octet {
    const PARTS = {{ parts }}u;
    let column = thread % OCTETS;
    let gain = load_vectors(column);
    let shift = load_vectors(OCTETS + column);

    var share = Octet();
#set at_once = threads // ((width + 7) // 8)
#for step in range((parts + at_once - 1) // at_once)
    if thread / OCTETS + {{ step * at_once }}u < PARTS {
        share += load_stream((sequence * PARTS + {{ step * at_once }}u) * OCTETS + thread);
    }
#endfor
    let x = fold(share, OCTETS);

    let mean = sum_all(select(0.0, sum_of(x), thread < OCTETS)) / f32(WIDTH);
    let centred = centre(x, mean, thread);
    set_activations(affine(scale_for(sum_all(squares_of(centred))) * centred, gain, shift), OCTETS);
    return x;
}
#endif
