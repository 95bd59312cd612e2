// One token times a matrix, with the columns shared out among workgroups. It computes the logits, and the
// halves of blocks that are too large to fuse. The `source` of its input is one of:
//   stream   the residual stream, normalised
//   hidden   [sequences, depth], in f32
//   shares   [sequences, splits, heads, head + 1]: attention over each split of the keys, and its log-sum-exp
// and then
//   weight    [depth, columns]
//   residual  [sequences, residual_parts, columns]
//   out       [sequences, columns]
#include "common/activation.wgsl"
#include "common/stream.wgsl"
#from "common/project.wgsl" import prefetch, project
const COLUMNS = {{ columns }}u;
const SLICE = {{ weight.columns }}u;
const SLICES = (COLUMNS + SLICE - 1u) / SLICE;

#if source == "hidden"
var<private> first_hidden: u32;

fn hidden_at(row: u32) -> f32 {
    return hidden[first_hidden + row];
}
#elif source == "shares"
fn merge_shares(sequence: u32) {
    const HEAD = {{ head_width // 8 }}u;
    const SPLIT = OCTETS / HEAD * (HEAD + 1u);
    let column = thread % OCTETS;
    let head = sequence * {{ splits }}u * SPLIT + column / HEAD * (HEAD + 1u);
    var peak = LOWEST;
#for split in range(splits)
    let level{{ split }} = load_shares(head + {{ split }}u * SPLIT + HEAD)[0].x;
    peak = max(peak, level{{ split }});
#endfor
    var mixed = Octet();
    var total = 0.0;
#for split in range(splits)
    mixed += exp2(level{{ split }} - peak) * load_shares(head + {{ split }}u * SPLIT + column % HEAD);
    total += exp2(level{{ split }} - peak);
#endfor
    set_activations((1.0 / total) * mixed, OCTETS);
}
#endif

fn run(group: u32) {
    let sequence = group / SLICES;
    let wanted = group % SLICES * SLICE + thread % SLICE;
    let column = min(wanted, COLUMNS - 1u);
{{ prefetch(weight, "column", "COLUMNS") }}
    var added = load_vectors({{ "2u * OCTETS + " if source == "stream" else "" }}column);
    if thread < SLICE {
#for part in range(residual_parts)
        added += load_residual((sequence * {{ residual_parts }}u + {{ part }}u) * COLUMNS + column);
#endfor
    }

#if source == "stream"
    _ = normalize_stream(sequence);
#elif source == "shares"
    merge_shares(sequence);
#else
    first_hidden = sequence * {{ weight.rows }}u;
#endif
{{ project(weight, "hidden_at" if source == "hidden" else "activation_at") }}

    if thread < SLICE && wanted < COLUMNS {
        store_out(sequence * COLUMNS + column, activate(weight_sum + added));
    }
}
