// Embeds each sequence's window (its last settled token and the drafts after it), one workgroup to a sequence.
// With `settles` it runs at the end of a pass, and first settles the pass's samples: it accepts those that were
// computed from correct drafts, and moves the cursor past them, as `Cursor::settle` in `src/graph/sequence.rs` does.
//   drawn      [sequences, window], from `sample`
//   records    [sequences, length]
//   table      [width in octets, vocabulary]; the logits' product reads the same buffer
//   positions  [length, width]
//   out        [sequences, window, width]
const ROW_OCTETS = {{ (width + 7) // 8 }}u;
var<workgroup> tokens: array<u32, MAX_WINDOW>;

// The token or draft at a position. Where there is neither yet, it guesses the token one `period` earlier.
fn token_at(sequence: u32, position: u32, period: u32) -> u32 {
    var earlier = position;
    var token = records[sequence * params.length + earlier].token;
    while token == NO_TOKEN && earlier > 0u {
        earlier -= min(period, earlier);
        token = records[sequence * params.length + earlier].token;
    }
    return token;
}

#if settles
// Bit i is set if row i's sample equals the draft that row i + 1 had as its input.
var<workgroup> confirmed: atomic<u32>;

fn settle(sequence: u32, before: Cursor) -> Cursor {
    let live = min(params.window, before.last - before.position);
    let position = before.position + 1u + thread;
    if thread == 0u {
        atomicStore(&confirmed, 0u);
    }
    workgroupBarrier();
    var record = Record();
    if thread < live {
        record = drawn[sequence * params.window + thread];
        if thread + 1u < live && record.token == token_at(sequence, position, before.period) {
            atomicOr(&confirmed, 1u << thread);
        }
    }
    storageBarrier();
    workgroupBarrier();

    let settled = min(live, 1u + firstTrailingBit(~atomicLoad(&confirmed)));
    var cursor = before;
    cursor.position += settled;
    cursor.passes += min(live, 1u);
    if thread < live {
        record.settled_in = select(0u, cursor.passes, thread < settled);
        records[sequence * params.length + position] = record;
    }
    if thread == 0u {
        cursors[sequence] = cursor;
    }
    storageBarrier();
    return cursor;
}
#endif

fn run(sequence: u32) {
#if settles
    let cursor = settle(sequence, cursors[sequence]);
#else
    let cursor = cursors[sequence];
#endif
    // Rows past the sequence's end repeat its last position, and nothing uses their results.
    if thread < params.window {
        tokens[thread] = token_at(sequence, min(cursor.position + thread, cursor.last), cursor.period);
    }
    workgroupBarrier();
    for (var item = thread; item < params.window * ROW_OCTETS; item += THREADS) {
        let position = min(cursor.position + item / ROW_OCTETS, cursor.last);
        let embedding = load_table(item % ROW_OCTETS * {{ (vocabulary + 7) // 8 * 8 }}u + tokens[item / ROW_OCTETS]);
        store_out(sequence * params.window * ROW_OCTETS + item, embedding + load_positions(position * ROW_OCTETS + item % ROW_OCTETS));
    }
}
