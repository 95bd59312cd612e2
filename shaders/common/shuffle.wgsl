// Adds up `value` within each run of `size` neighbouring threads, all of which get the sum. `size` is a constant power
// of two, up to `lanes`: the smallest subgroup that the driver may make, or 1 without subgroups.
fn shuffle_sum(value: f32, size: u32) -> f32 {
    var sum = value;
#for distance in [1, 2, 4, 8, 16, 32] if distance < lanes
    if size > {{ distance }}u {
        sum += subgroupShuffleXor(sum, {{ distance }}u);
    }
#endfor
    return sum;
}
