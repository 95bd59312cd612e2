// Sums over a team: a run of neighbouring threads. `lanes` is the smallest subgroup that the driver may make,
// or 1 without subgroups.

// Adds up `value` within each run of `size` threads, a power of two up to `lanes`. All of them get the sum.
#macro shuffle_sum(value, size)
    #for distance in [1, 2, 4, 8, 16, 32] if distance < size
    {{ value }} += subgroupShuffleXor({{ value }}, {{ distance }}u);
    #endfor
#endmacro

// Defines `team_sum`. A team that is larger than a subgroup meets in `scratch`, where each `round` has its own place.
#macro team_sum(team, scratch)
#set shuffled = [team, lanes] | min
fn team_sum(value: f32, round: u32) -> f32 {
    var sum = value;
{{ shuffle_sum("sum", shuffled) }}
    #if team > shuffled
    if thread % {{ shuffled }}u == 0u {
        {{ scratch }}[round * THREADS + thread / {{ shuffled }}u] = sum;
    }
    workgroupBarrier();
    let first = round * THREADS + thread / {{ team }}u * {{ team // shuffled }}u;
    sum = {{ scratch }}[first]{% for i in range(1, team // shuffled) %} + {{ scratch }}[first + {{ i }}u]{% endfor %};
    #endif
    return sum;
}
#endmacro
