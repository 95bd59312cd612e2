// Everything in a decoder step is a weighted sum of rows: partial results, weights, attention values.
// With `columns` octets to a row, a thread takes column `thread % columns` of some rows; `fold` adds their shares.
var<workgroup> low_quads: array<vec4<f32>, THREADS>;
var<workgroup> high_quads: array<vec4<f32>, THREADS>;

// Shows this thread's octet to the others, once they have finished with its last one.
fn publish(value: Octet) {
    workgroupBarrier();
    low_quads[thread] = value[0];
    high_quads[thread] = value[1];
    workgroupBarrier();
}

fn published(by: u32) -> Octet {
    return Octet(low_quads[by], high_quads[by]);
}

// Each of the first `columns` threads gets its column's sum. Every round merges eight shares.
fn fold(share: Octet, columns: u32) -> Octet {
    var sum = share;
    for (var shares = THREADS / columns; shares > 1u; shares = (shares + 7u) / 8u) {
        publish(sum);
        let stride = (shares + 7u) / 8u * columns;
        if thread < stride {
#for i in range(1, 8)
            if thread + {{ i }}u * stride < shares * columns {
                sum += published(thread + {{ i }}u * stride);
            }
#endfor
        }
    }
    return sum;
}
