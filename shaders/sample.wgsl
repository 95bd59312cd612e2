// Samples the next token from one row of logits, a row to a workgroup, and finds that row's most probable class. The
// results go to `drawn`, and `embed` then decides which of them are settled.
//
// Nothing is sorted. Each token gets an exponential random variate from a hash, and the token with the greatest weight
// / variate wins this "race", which is an exact draw from the softmax. If the winner lies outside the top-p nucleus, so
// does every token whose logit is no higher, and the race is rerun among the rest with the same variates. The result is
// the race's winner within the nucleus, whatever order sums are taken in. At top-p 0.4 it takes about three rounds.
//   logits   [sequences, window, vocabulary], as quads
//   records  [sequences, length]
//   drawn    [sequences, window]
#include "common/hash.wgsl"
#include "common/tally.wgsl"
#set quads = (vocabulary + 7) // 8 * 2
const VOCABULARY = {{ vocabulary }}u;
const ROW_QUADS = {{ quads }}u;

// Four tokens in a race. A weight is a probability before normalising, and a speed is that over the token's variate.
struct Runners {
    logit: vec4<f32>,
    weight: vec4<f32>,
    speed: vec4<f32>,
}

// A thread looks after every `THREADS`th quad. For a detector's vocabulary it holds them all in registers, and for a
// larger one it reads them again in each round.
#set own_quads = (quads + threads - 1) // threads
const OWN_QUADS = {{ own_quads }}u;
#set holds = own_quads <= 3
#if holds
var<private> held: array<Runners, OWN_QUADS>;
#endif

fn logits_at(row: u32, quad: u32) -> vec4<f32> {
    return logits[row * ROW_QUADS + min(quad, ROW_QUADS - 1u)];
}

fn logit_of(row: u32, token: u32) -> f32 {
    return logits_at(row, token / 4u)[token % 4u];
}

// The tokens of this thread's `index`th quad.
fn own_tokens(index: u32) -> vec4<u32> {
    return 4u * (thread + index * THREADS) + vec4(0u, 1u, 2u, 3u);
}

fn own_logits(row: u32, index: u32) -> vec4<f32> {
#if holds
    return held[index].logit;
#else
    return logits_at(row, thread + index * THREADS);
#endif
}

// Adds four tokens to a tally, skipping those that are not `allowed` or lie past the vocabulary.
fn count_in(tally: Tally, token: vec4<u32>, allowed: vec4<bool>, sum: vec4<f32>, key: vec4<f32>) -> Tally {
    let counts = allowed & (token < vec4(VOCABULARY));
    var result = tally;
    result.sum += dot(select(vec4(0.0), sum, counts), ONES);
#for i in range(4)
    // A thread visits its tokens in ascending order, so the lowest token wins a tie.
    if counts[{{ i }}] && key[{{ i }}] > result.key {
        result = Tally(result.sum, key[{{ i }}], token[{{ i }}]);
    }
#endfor
    return result;
}

// Tallies the highest logit and its token. The sum counts the logits that are not finite.
fn survey(row: u32, banned: u32) -> Tally {
    var own = EMPTY;
    for (var index = 0u; index < OWN_QUADS; index++) {
        let token = own_tokens(index);
        let logit = own_logits(row, index);
        own = count_in(own, token, token != vec4(banned), select(ONES, vec4(0.0), is_finite(logit)), logit);
    }
    return tally_all(own);
}

// Tallies the highest logit among the class tokens. The sum is the softmax's denominator over all but `banned`.
fn classify(row: u32, banned: u32, peak: f32) -> Tally {
    var own = EMPTY;
    for (var index = 0u; index < OWN_QUADS; index++) {
        let token = own_tokens(index);
        let logit = own_logits(row, index);
        let is_class = (token >= vec4(settings[0].class_start)) & (token < vec4(settings[0].class_end));
        own = count_in(own, token, token != vec4(banned), exp(logit - peak), select(vec4(MASKED), logit, is_class));
    }
    return tally_all(own);
}

// Maps floats to integers that sort in the same order. +0 and -0 map to the same one.
fn ordered(value: vec4<f32>) -> vec4<u32> {
    let bits = bitcast<vec4<u32>>(value);
    return select(bits | vec4(0x80000000u), ~bits, bits > vec4(0x80000000u));
}

// The tally's sum counts the logits whose `ordered` value is `least` or more.
fn count_from(row: u32, banned: u32, least: u32) -> Tally {
    var own = EMPTY;
    for (var index = 0u; index < OWN_QUADS; index++) {
        let token = own_tokens(index);
        let allowed = (token != vec4(banned)) & (ordered(own_logits(row, index)) >= vec4(least));
        own = count_in(own, token, allowed, ONES, ONES);
    }
    return tally_all(own);
}

// The weights and speeds of this thread's `index`th quad. `stream` seeds the draw's random numbers, and has nothing to
// do with the residual stream.
fn line_up(row: u32, index: u32, peak: f32, stream: u32) -> Runners {
    let logit = own_logits(row, index);
    let weight = exp((logit - peak) / settings[0].temperature);
    let u = (vec4<f32>(hash(stream, own_tokens(index)) >> vec4(9u)) + 0.5) / 8388608.0;
    // Winners have small variates, and for small u a GPU's `log(1 - u)` can err by more than the result, so use a
    // series.
    let series = u * (1.0 + u * (0.5 + u * (0.33333333 + u * 0.25)));
    return Runners(logit, weight, weight / select(-log(1.0 - u), series, u < vec4(0.03)));
}

// Races the tokens whose `ordered` logit is `least` or more. The tally has the winner, and their total weight.
fn race(row: u32, banned: u32, least: u32, peak: f32, stream: u32) -> Tally {
    var own = EMPTY;
    for (var index = 0u; index < OWN_QUADS; index++) {
        let token = own_tokens(index);
#if holds
        let runners = held[index];
#else
        let runners = line_up(row, index, peak, stream);
#endif
        let allowed = (token != vec4(banned)) & (ordered(runners.logit) >= vec4(least));
        own = count_in(own, token, allowed, runners.weight, runners.speed);
    }
    return tally_all(own);
}

// Draws a token under top-k and top-p. `peak` is the highest logit that is not banned.
fn draw(row: u32, banned: u32, peak: f32, stream: u32) -> u32 {
    // Top-k: a binary search for the k-th highest logit, one bit of its `ordered` value at a time.
    var least = 0u;
    for (var bit = select(0u, 0x80000000u, settings[0].top_k > 0u); bit > 0u; bit >>= 1u) {
        if count_from(row, banned, least | bit).sum >= f32(settings[0].top_k) {
            least |= bit;
        }
    }
#if holds
    for (var index = 0u; index < OWN_QUADS; index++) {
        held[index] = line_up(row, index, peak, stream);
    }
#endif

    var winner = NO_TOKEN;
    var winner_weight = 0.0;
    var budget = 0.0;
    var racing = true;
    while racing {
        // After the first round, only tokens with higher logits than the last winner's take part. That winner is in the
        // nucleus if their total weight and its own are within the top-p `budget`.
        let field = race(row, banned, least, peak, stream);
        if winner == NO_TOKEN {
            budget = settings[0].top_p * field.sum;
        }
        racing = winner == NO_TOKEN || field.sum + winner_weight > budget;
        if racing {
            winner = field.token;
            let logit = logit_of(row, winner);
            winner_weight = exp((logit - peak) / settings[0].temperature);
            least = ordered(vec4(logit)).x + 1u;
            racing = settings[0].top_p < 1.0 && logit < peak;
        }
    }
    return winner;
}

// Nothing here returns early, because FXC treats any barrier after an early return as being in divergent control flow.
fn next_record(row: u32, sample: u32, position: u32, overall: Tally) -> Record {
    let banned = settings[0].banned;
    var best = overall;
    if overall.token == banned {
        best = survey(row, banned);
    }

    var token = overall.token;
    var reported = best.token;
    let seed = hash(hash(0u, vec4(settings[0].seed[0])).x, vec4(settings[0].seed[1])).x;
    // A second draw, without the banned token, follows only if the first gave it.
    var draws = select(1u, 0u, settings[0].temperature == 0.0);
    for (var attempt = 0u; attempt < draws; attempt++) {
        let again = attempt == 1u;
        let stream = hash(hash(seed, vec4(sample)).x, vec4(2u * position + attempt)).x;
        reported = draw(row, select(NO_TOKEN, banned, again), select(overall.key, best.key, again), stream);
        token = select(reported, token, again);
        draws = select(1u, 2u, token == banned);
    }

    let classes = classify(row, banned, best.key);
    let probability = exp(logit_of(row, reported) - best.key) / classes.sum;
    return Record(token, reported, probability, classes.token, exp(classes.key - best.key) / classes.sum, 0u);
}

fn run(row: u32) {
#if holds
    for (var index = 0u; index < OWN_QUADS; index++) {
        held[index].logit = logits_at(row, thread + index * THREADS);
    }
#endif
    let sequence = row / params.window;
    let cursor = cursors[sequence];
    let position = cursor.position + row % params.window + 1u;

    var record = Record(0u, 0u, NON_FINITE, 0u, 0.0, 0u);
    if position < cursor.prompt_length {
        record = Record(records[sequence * params.length + position].token, 0u, 0.0, 0u, 0.0, 0u);
    } else if position <= cursor.last {
        let overall = survey(row, NO_TOKEN);
        if overall.sum == 0.0 && overall.key > MASKED {
            record = next_record(row, cursor.sample, position, overall);
        }
    }
    if thread == 0u {
        drawn[row] = record;
    }
}
