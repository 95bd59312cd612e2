// Cooperative matrices, called fragments here: `SIDE` × `SIDE`, with f16 operands and f32 sums.
const SIDE = {{ fragments.side }}u;
alias Left = coop_mat{{ fragments.side }}x{{ fragments.side }}<f16, A>;
alias Right = coop_mat{{ fragments.side }}x{{ fragments.side }}<f16, B>;
alias Sums = coop_mat{{ fragments.side }}x{{ fragments.side }}<f32, C>;

// The index of this thread's subgroup. Where subgroups have a fixed size it is computed from the thread's index, since
// one NVIDIA driver is reported to crash on a kernel that uses both cooperative matrices and subgroup built-ins.
fn own_warp() -> u32 {
#if fragments.fixed_lanes is none
    return subgroup;
#else
    return thread / {{ fragments.fixed_lanes }}u;
#endif
}

// Whether this thread's subgroup is among the first `warps`, which do the multiplying. A workgroup is sized for the
// largest subgroups that the driver may choose. With smaller ones there are more than `warps`, and the rest only move
// data.
fn holds_fragments(warps: u32) -> bool {
#if fragments.fixed_lanes is none
    return subgroup < warps;
#else
    return THREADS == warps * {{ fragments.fixed_lanes }}u || own_warp() < warps;
#endif
}

// An octet in f16, ready to store in a workgroup tile. Metal loads fragments only from arrays of scalars, so kernels
// store the eight values one by one, and compilers merge the stores.
alias Halves = array<vec4<f16>, 2>;

fn halves_of(value: Octet) -> Halves {
    return Halves(vec4<f16>(value[0]), vec4<f16>(value[1]));
}

// `halves_of_NAME` does the same for an octet of each input binding, as loaded. One that is stored as f16 is only
// bitcast.
#for tensor in tensors if not tensor.writable
    #if tensor.element == "HalfOctet"
fn halves_of_{{ tensor.name }}(words: HalfOctet) -> Halves {
    return Halves(bitcast<vec4<f16>>(words.xy), bitcast<vec4<f16>>(words.zw));
}
    #else
fn halves_of_{{ tensor.name }}(value: Octet) -> Halves { return halves_of(value); }
    #endif
#endfor
