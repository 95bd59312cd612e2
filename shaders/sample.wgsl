// Samples a sequence's next token, scores the best class, advances the cursor and embeds the token.
//
// Nothing is sorted. Every token gets an exponential variate from a hash, and the greatest weight / variate
// wins, which is an exact draw. If the winner lies outside the nucleus, so does every token that is no better,
// and the race is run again among the rest. The result is the race's winner within the nucleus, whatever
// order sums are taken in, and at top-p 0.4 it takes about three passes.
//   logits   [sequences, vocabulary], as quads
//   records  [sequences, length]
//   out      [sequences, width], the next step's input
#from "common/reduce.wgsl" import reduction
#include "common/embedding.wgsl"
const VOCABULARY = {{ vocabulary }}u;
const QUADS = (VOCABULARY + 7u) / 8u * 2u;
const NO_TOKEN = 0xffffffffu;
const NON_FINITE = -1.0;
const MASKED = -3e38;

// A sum, and the first token with the best key.
struct Tally {
    sum: f32,
    key: f32,
    token: u32,
}

fn tally_merge(a: Tally, b: Tally) -> Tally {
    let first = a.key > b.key || (a.key == b.key && a.token < b.token);
    return Tally(a.sum + b.sum, select(b.key, a.key, first), select(b.token, a.token, first));
}
#if subgroups
fn tally_subgroup(own: Tally) -> Tally {
    let key = subgroupMax(own.key);
    return Tally(subgroupAdd(own.sum), key, subgroupMin(select(NO_TOKEN, own.token, own.key == key)));
}
#endif
{{ reduction("tally", "Tally") }}

fn logit_of(sequence: u32, token: u32) -> f32 {
    return logits[sequence * QUADS + token / 4u][token % 4u];
}

// Tallies the `sum` and `key` that the body gives for each quad of `token`s. Those not `allowed` are left out.
#macro over_tokens()
    var own = Tally(0.0, MASKED, NO_TOKEN);
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        let token = 4u * quad + vec4(0u, 1u, 2u, 3u);
        let logit = logits[sequence * QUADS + quad];
        var allowed = (token < vec4(VOCABULARY)) & (token != vec4(banned));
{{ caller() }}
    #for i in range(4)
        if allowed[{{ i }}] {
            own = tally_merge(own, Tally(sum[{{ i }}], key[{{ i }}], token[{{ i }}]));
        }
    #endfor
    }
    return tally_all(own);
#endmacro

// The best token, and how many logits are not finite.
fn survey(sequence: u32, banned: u32) -> Tally {
#call over_tokens()
        let sum = select(ONES, vec4(0.0), is_finite(logit));
        let key = logit;
#endcall
}

// The best class token, and the softmax's denominator.
fn classify(sequence: u32, banned: u32, peak: f32) -> Tally {
#call over_tokens()
        let sum = exp(logit - peak);
        let is_class = (token >= vec4(settings[0].class_start)) & (token < vec4(settings[0].class_end));
        let key = select(vec4(MASKED), logit, is_class);
#endcall
}

// Maps floats to integers in the same order, with both zeros alike.
fn ordered(value: vec4<f32>) -> vec4<u32> {
    let bits = bitcast<vec4<u32>>(value);
    return select(bits | vec4(0x80000000u), ~bits, bits > vec4(0x80000000u));
}

fn count_from(sequence: u32, banned: u32, least: u32) -> Tally {
#call over_tokens()
        allowed &= ordered(logit) >= vec4(least);
        let sum = ONES;
        let key = logit;
#endcall
}

// MurmurHash3's finaliser, over a golden-ratio counter.
fn hash(state: u32, value: vec4<u32>) -> vec4<u32> {
    var x = state + (value + 1u) * 0x9e3779b9u;
    x = (x ^ (x >> vec4(16u))) * 0x85ebca6bu;
    x = (x ^ (x >> vec4(13u))) * 0xc2b2ae35u;
    return x ^ (x >> vec4(16u));
}

// The winner among the logits from `least` up, and their total weight.
fn race(sequence: u32, banned: u32, least: u32, peak: f32, stream: u32) -> Tally {
#call over_tokens()
        allowed &= ordered(logit) >= vec4(least);
        let sum = exp((logit - peak) / settings[0].temperature);
        let u = (vec4<f32>(hash(stream, token) >> vec4(9u)) + 0.5) / 8388608.0;
        // Small variates decide races, and there `log` may be off by more than its value.
        let series = u * (1.0 + u * (0.5 + u * (0.33333333 + u * 0.25)));
        let key = sum / select(-log(1.0 - u), series, u < vec4(0.03));
#endcall
}

fn draw(sequence: u32, banned: u32, best: Tally, stream: u32) -> u32 {
    let sampling = settings[0];
    // The k-th best logit, found a bit at a time.
    var least = 0u;
    for (var bit = select(0u, 0x80000000u, sampling.top_k > 0u); bit > 0u; bit >>= 1u) {
        if count_from(sequence, banned, least | bit).sum >= f32(sampling.top_k) {
            least |= bit;
        }
    }

    var winner = race(sequence, banned, least, best.key, stream);
    let budget = sampling.top_p * winner.sum;
    while sampling.top_p < 1.0 && logit_of(sequence, winner.token) < best.key {
        let logit = logit_of(sequence, winner.token);
        let better = race(sequence, banned, ordered(vec4(logit)).x + 1u, best.key, stream);
        if better.sum + exp((logit - best.key) / sampling.temperature) <= budget {
            break;
        }
        winner = better;
    }
    return winner.token;
}

// Nothing here returns early: after that, FXC takes every barrier for one in divergent control flow.
fn next_record(sequence: u32, cursor: Cursor, given: u32, overall: Tally) -> Record {
    let banned = settings[0].banned;
    let greedy = settings[0].temperature == 0.0;
    var best = overall;
    if overall.token == banned {
        best = survey(sequence, banned);
    }

    let seed = hash(hash(0u, vec4(settings[0].seed_low)).x, vec4(settings[0].seed_high)).x;
    let streams = hash(hash(seed, vec4(cursor.sample)).x, 2u * cursor.position + vec4(0u, 1u, 0u, 0u));
    let is_given = cursor.position < cursor.prompt_length;
    var token = select(overall.token, given, is_given);
    if !is_given && !greedy {
        token = draw(sequence, NO_TOKEN, overall, streams.x);
    }
    var reported = select(token, best.token, token == banned);
    if token == banned && !greedy {
        reported = draw(sequence, banned, best, streams.y);
    }

    let classes = classify(sequence, banned, best.key);
    let probability = exp(logit_of(sequence, reported) - best.key) / classes.sum;
    return Record(token, reported, probability, classes.token, exp(classes.key - best.key) / classes.sum);
}

struct Turn {
    cursor: Cursor,
    given: u32,
}
var<workgroup> shared_turn: Turn;

fn run(sequence: u32) {
    // One thread reads and writes the state, and the rest get it as a uniform value.
    if thread == 0u {
        cursors[sequence].position += 1u;
        let cursor = cursors[sequence];
        shared_turn = Turn(cursor, records[sequence * params.length + cursor.position].token);
    }
    let turn = workgroupUniformLoad(&shared_turn);
    let overall = survey(sequence, NO_TOKEN);
    var record = Record(0u, 0u, NON_FINITE, 0u, 0.0);
    if overall.sum == 0.0 && overall.key > MASKED {
        record = next_record(sequence, turn.cursor, turn.given, overall);
    }
    if thread == 0u {
        records[sequence * params.length + turn.cursor.position] = record;
    }
    embed(record.token, turn.cursor.position, sequence);
}
