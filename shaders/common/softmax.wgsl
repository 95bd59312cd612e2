// Pieces of the online softmax. Scores are scaled into base 2, so that weights are one `exp2` each.
const SCORE_SCALE = 1.44269504 / sqrt({{ head_width }}.0);

fn peak_of(scores: Octet) -> f32 {
    let pairs = max(scores[0], scores[1]);
    return max(max(pairs.x, pairs.y), max(pairs.z, pairs.w));
}

// Scales the dot products of eight keys, numbered from `first`, into scores. Keys from `count` on are masked out.
fn mask(scores: Octet, first: u32, count: u32) -> Octet {
    let key = first + vec4(0u, 1u, 2u, 3u);
    return Octet(
        select(vec4(LOWEST), SCORE_SCALE * scores[0], key < vec4(count)),
        select(vec4(LOWEST), SCORE_SCALE * scores[1], key + 4u < vec4(count)),
    );
}

fn weigh(scores: Octet, peak: f32) -> Octet {
    return Octet(exp2(scores[0] - peak), exp2(scores[1] - peak));
}
