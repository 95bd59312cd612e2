// Multiplies `inputs` by `weight`. Each slice of threads covers some of the depth, and leaves its sums in `partials`.
// `first` is the first burst of weights, from `fetch_weight`.

// `first` is the first burst, from `fetch_weight`.
fn project(origin: Origin, first: array<Stored_weight, {{ weight.burst * weight.each }}>) {
    let sums = multiply_weight(origin, first);
    if thread < {{ weight.slices * weight.lanes }}u {
        let own = slice_of_weight() * {{ rows * weight.columns }}u + thread % {{ weight.lanes }}u;
#for place in range(rows)
    #for i in range(weight.each)
        partials[own + {{ place * weight.columns + i * weight.lanes }}u] = sums[{{ place * weight.each + i }}];
    #endfor
#endfor
    }
    workgroupBarrier();
}

// After `project`, adds up the slices' sums for one octet of one row. Any thread may ask for any of them.
fn projected(place: u32, octet: u32) -> Octet {
    var sum = Octet();
    for (var slice = 0u; slice < {{ weight.slices }}u; slice++) {
        sum += partial_octet((slice * ROWS + place) * {{ weight.columns }}u + 8u * octet);
    }
    return sum;
}
