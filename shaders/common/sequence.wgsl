// The decoding state; `src/graph/sequence.rs` describes each field, and a test checks that the two agree.
const NO_TOKEN = 0xffffffffu;
const NON_FINITE = -1.0;
const MAX_WINDOW = 32u;

struct Record {
    token: u32,
    reported: u32,
    probability: f32,
    class_token: u32,
    class_probability: f32,
    settled_in: u32,
}

struct Cursor {
    position: u32,
    last: u32,
    prompt_length: u32,
    sample: u32,
    passes: u32,
    period: u32,
}

struct Sampler {
    temperature: f32,
    top_p: f32,
    top_k: u32,
    seed: array<u32, 2>,
    class_start: u32,
    class_end: u32,
    banned: u32,
}
