// One step of AdamW on some quads of a weight. It clears their gradient, ready for the next batch to add to. A row's
// padding has no gradient, and so stays zero.
//   pace                           a `Pace` of `src/graph/training.rs`
//   value, gradient, mean, square  [rows, columns]

fn run(group: u32) {
    let index = params.first_quad + group * THREADS + thread;
    if index >= params.end_quad {
        return;
    }
    let slope = pace[1] * gradient[index];
    let new_mean = mix(slope, mean[index], bitcast<f32>(params.first_beta));
    let new_square = mix(slope * slope, square[index], bitcast<f32>(params.second_beta));
    let change = pace[2] * new_mean / (sqrt(pace[3] * new_square) + bitcast<f32>(params.epsilon));
    value[index] -= pace[0] * (change + bitcast<f32>(params.decay) * value[index]);
    gradient[index] = vec4(0.0);
    mean[index] = new_mean;
    square[index] = new_square;
}
