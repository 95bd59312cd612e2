// Attention's gradients, in two launches that mirror each other. Neither writes a score to a buffer or uses an atomic.
//
// A workgroup *owns* `ROWS` rows of one head, and goes through all the rows of the *other* side, a tile at a time.
// Each row has two vectors: a query and its upstream gradient, or a key and its value. For one query and one key,
//   chance   = softmax(query · key)
//   of_score = chance × (upstream · value − upstream · mixed), where `mixed` is the query's result going forward.
// The first launch owns queries, and sums of_score × key. It finds each softmax's total as it goes, and leaves it in
// `statistics`. The second owns keys, and sums of_score × query for the key and chance × upstream for the value.
//   query            [batch, queries, ..]
//   pairs            [batch, keys, ..], with the keys and then the values
//   mixed, upstream  [batch, queries, heads × head width]
//   statistics       [batch, heads, queries, 2]: the total's logarithm to base 2, and upstream · mixed
//   out              laid out as `query` in the first launch, and as `pairs` in the second
#include "common/shuffle.wgsl"
#include "common/softmax.wgsl"
const HEAD_OCTETS = {{ head_width // 8 }}u;
const ROWS = {{ rows }}u;
const TILE = {{ tile_rows }}u;
// Neighbouring threads that share a row's channels, so that its vectors and sums fit their registers.
const TEAM = THREADS / ROWS;

// [row of the tile][which of its two vectors][octet]
var<workgroup> tile: array<Octet, TILE * 2u * HEAD_OCTETS>;
var<workgroup> tile_statistics: array<vec2<f32>, TILE>;
var<private> item: u32;
var<private> head: u32;

fn query_index(row: u32, octet: u32) -> u32 {
    return (item * params.queries + row) * params.query_row_octets + params.query_first_octet + head * HEAD_OCTETS + octet;
}

fn mixed_index(row: u32, octet: u32) -> u32 {
    return ((item * params.queries + row) * params.heads + head) * HEAD_OCTETS + octet;
}

// `part` is 0 for the key, and 1 for the value.
fn pair_index(row: u32, part: u32, octet: u32) -> u32 {
    let first = (item * params.keys + row) * params.pairs_row_octets + params.pairs_first_octet;
    return first + (part * params.heads + head) * HEAD_OCTETS + octet;
}

fn statistics_index(row: u32) -> u32 {
    return 2u * ((item * params.heads + head) * params.queries + row);
}

fn of_queries(row: u32, octet: u32) -> array<Octet, 2> {
    return array(load_query(query_index(row, octet)), load_upstream(mixed_index(row, octet)));
}

fn of_keys(row: u32, octet: u32) -> array<Octet, 2> {
    return array(load_pairs(pair_index(row, 0u, octet)), load_pairs(pair_index(row, 1u, octet)));
}

#set own = "keys" if owns_keys else "queries"
#set other = "queries" if owns_keys else "keys"
// The other side's rows stay in registers from the dot products to the sums. A key has two sums, and room for fewer.
#set few = 2 if owns_keys else 4
#set held = range(head_width // 8 // (threads // rows))
fn run(group: u32) {
    let blocks = (params.{{ own }} + ROWS - 1u) / ROWS;
    item = group / blocks / params.heads;
    head = group / blocks % params.heads;
    let first_row = group % blocks * ROWS;
    // Threads past the last row repeat it, and store nothing.
    let row = min(first_row + thread / TEAM, params.{{ own }} - 1u);
#for c in held
    let octet{{ c }} = {{ c }}u * TEAM + thread % TEAM;
    let own{{ c }} = of_{{ own }}(row, octet{{ c }});
    var sum{{ c }} = Octet();
#endfor

    // The workgroup goes through the other side's rows from `begin` to `end`. This row meets those in `seen`.
    let is_causal = params.causal == 1u;
#if owns_keys
    let begin = select(0u, first_row, is_causal);
    let end = params.queries;
    let seen = vec2(select(0u, row, is_causal), end);
    #for c in held
    var of_value{{ c }} = Octet();
    #endfor
#else
    let begin = 0u;
    let end = select(params.keys, min(first_row + ROWS, params.keys), is_causal);
    let seen = vec2(0u, select(end, row + 1u, is_causal));
    var peak = LOWEST;
    var total = 0.0;
    var expected = 0.0;
    #for c in held
    expected = add_octet_dot(expected, own{{ c }}[1], load_mixed(mixed_index(row, octet{{ c }})));
    #endfor
    expected = shuffle_sum(expected, TEAM);
#endif

    for (var start = begin; start < end; start += TILE) {
        for (var slot = thread; slot < TILE * HEAD_OCTETS; slot += THREADS) {
            let place = slot / HEAD_OCTETS;
            let vectors = of_{{ other }}(min(start + place, end - 1u), slot % HEAD_OCTETS);
            tile[slot + place * HEAD_OCTETS] = vectors[0];
            tile[slot + (place + 1u) * HEAD_OCTETS] = vectors[1];
        }
#if owns_keys
        if thread < TILE {
            let index = statistics_index(min(start + thread, end - 1u));
            tile_statistics[thread] = vec2(statistics[index], statistics[index + 1u]);
        }
#endif
        workgroupBarrier();

        // A few rows at a time, so that their chains of multiply-adds hide each other's latency.
        for (var place = 0u; place < min(TILE, end - start); place += {{ few }}u) {
            var scores = vec{{ few }}(0.0);
            var of_chances = vec{{ few }}(0.0);
#for i in range(few)
            let at{{ i }} = 2u * (place + {{ i }}u) * HEAD_OCTETS;
    #for c in held
            scores[{{ i }}] = add_octet_dot(scores[{{ i }}], own{{ c }}[0], tile[at{{ i }} + octet{{ c }}]);
            of_chances[{{ i }}] = add_octet_dot(of_chances[{{ i }}], own{{ c }}[1], tile[at{{ i }} + HEAD_OCTETS + octet{{ c }}]);
    #endfor
            scores[{{ i }}] = shuffle_sum(scores[{{ i }}], TEAM);
            of_chances[{{ i }}] = shuffle_sum(of_chances[{{ i }}], TEAM);
#endfor
            let others = start + place + vec{{ few }}({% for i in range(few) %}{{ i }}u, {% endfor %});
            scores = select(vec{{ few }}(LOWEST), SCORE_SCALE * scores, (others >= vec{{ few }}(seen.x)) & (others < vec{{ few }}(seen.y)));
#if owns_keys
            let chances = exp2(scores - vec{{ few }}({% for i in range(few) %}tile_statistics[place + {{ i }}u].x, {% endfor %}));
            let expected = vec{{ few }}({% for i in range(few) %}tile_statistics[place + {{ i }}u].y, {% endfor %});
#else
            // The online softmax: until the end, these chances are relative to the highest score so far.
            let top = max(max(peak, max(scores.x, scores.y)), max(scores.z, scores.w));
            let decay = exp2(peak - top);
            let chances = exp2(scores - top);
            peak = top;
            total = decay * total + dot(chances, ONES);
    #for c in held
            sum{{ c }} *= decay;
    #endfor
#endif
            let of_scores = chances * (of_chances - expected);
#for i in range(few)
    #for c in held
            sum{{ c }} += of_scores[{{ i }}] * tile[at{{ i }} + octet{{ c }}];
        #if owns_keys
            of_value{{ c }} += chances[{{ i }}] * tile[at{{ i }} + HEAD_OCTETS + octet{{ c }}];
        #endif
    #endfor
#endfor
        }
        workgroupBarrier();
    }

    if first_row + thread / TEAM < params.{{ own }} {
        const SCALE = 1.0 / sqrt({{ head_width }}.0);
#for c in held
    #if owns_keys
        store_out(pair_index(row, 0u, octet{{ c }}), SCALE * sum{{ c }});
        store_out(pair_index(row, 1u, octet{{ c }}), of_value{{ c }});
    #else
        store_out(query_index(row, octet{{ c }}), SCALE / total * sum{{ c }});
    #endif
#endfor
#if not owns_keys
        if thread % TEAM == 0u {
            statistics[statistics_index(row)] = peak + log2(total);
            statistics[statistics_index(row) + 1u] = expected;
        }
#endif
    }
}
