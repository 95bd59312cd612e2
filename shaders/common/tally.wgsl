// The sampler's reduction over a whole workgroup. A tally is a sum and an argmax in one: the greatest `key`, and the
// lowest token that has it. Subgroups may have any size from 4 up.
const MASKED = -3e38;

struct Tally {
    sum: f32,
    key: f32,
    token: u32,
}
const EMPTY = Tally(0.0, MASKED, NO_TOKEN);

fn merge(a: Tally, b: Tally) -> Tally {
    let first = a.key > b.key || (a.key == b.key && a.token < b.token);
    return Tally(a.sum + b.sum, select(b.key, a.key, first), select(b.token, a.token, first));
}

#if subgroups
var<workgroup> tallies: array<Tally, THREADS / 4u>;

fn tally_subgroup(own: Tally) -> Tally {
    let key = subgroupMax(own.key);
    return Tally(subgroupAdd(own.sum), key, subgroupMin(select(NO_TOKEN, own.token, own.key == key)));
}

// Every thread gets the same result.
fn tally_all(own: Tally) -> Tally {
    let part = tally_subgroup(own);
    if lane == 0u {
        tallies[subgroup] = part;
    }
    workgroupBarrier();
    var merged = EMPTY;
    for (var other = lane; other < subgroup_count; other += THREADS / subgroup_count) {
        merged = merge(merged, tallies[other]);
    }
    workgroupBarrier();
    return tally_subgroup(merged);
}
#else
var<workgroup> tallies: array<Tally, THREADS>;
var<workgroup> whole_tally: Tally;

// Every thread gets the same result.
fn tally_all(own: Tally) -> Tally {
    const PARTS = 16u;
    tallies[thread] = own;
    workgroupBarrier();
    if thread < PARTS {
        var part = own;
        for (var other = thread + PARTS; other < THREADS; other += PARTS) {
            part = merge(part, tallies[other]);
        }
        tallies[thread] = part;
    }
    workgroupBarrier();
    if thread == 0u {
        var merged = EMPTY;
        for (var other = 0u; other < PARTS; other++) {
            merged = merge(merged, tallies[other]);
        }
        whole_tally = merged;
    }
    return workgroupUniformLoad(&whole_tally);
}
#endif
