// Adds up `value` within each run of `team` neighbouring threads, all of which get the sum. A team that is larger than
// a subgroup finishes the sum through the kernel's `partials`. Each `round` (0 or 1) has its own region there, so two
// calls need no barrier between them. The kernel must also include `shuffle.wgsl`.
#set shuffled = [team, lanes] | min
fn team_sum(value: f32, round: u32) -> f32 {
    var sum = shuffle_sum(value, {{ shuffled }}u);
#if team > shuffled
    if thread % {{ shuffled }}u == 0u {
        partials[round * THREADS + thread / {{ shuffled }}u] = sum;
    }
    workgroupBarrier();
    let first = round * THREADS + thread / {{ team }}u * {{ team // shuffled }}u;
    sum = partials[first];
    #for i in range(1, team // shuffled)
    sum += partials[first + {{ i }}u];
    #endfor
#endif
    return sum;
}
