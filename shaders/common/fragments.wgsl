// Cooperative matrices: f16 operands and f32 sums, `SIDE` on a side.
const SIDE = {{ fragments.side }}u;
alias Left = coop_mat{{ fragments.side }}x{{ fragments.side }}<f16, A>;
alias Right = coop_mat{{ fragments.side }}x{{ fragments.side }}<f16, B>;
alias Sums = coop_mat{{ fragments.side }}x{{ fragments.side }}<f32, C>;

// This thread's subgroup. Where the size is fixed it is worked out, since one NVIDIA driver is reported to crash on
// a kernel that has both matrices and subgroup built-ins.
fn own_warp() -> u32 {
#if fragments.fixed_lanes is none
    return subgroup;
#else
    return thread / {{ fragments.fixed_lanes }}u;
#endif
}

// Workgroups are sized for the largest subgroups. If the driver makes smaller ones, the extra ones only move data.
fn holds_fragments(warps: u32) -> bool {
#if fragments.fixed_lanes is none
    return subgroup < warps;
#else
    return THREADS == warps * {{ fragments.fixed_lanes }}u || own_warp() < warps;
#endif
}

// An octet in f16, ready for a tile. Tiles are arrays of scalars, as Metal requires of what fragments load from, so
// kernels store the eight values one by one, and compilers merge the stores.
alias Halves = array<vec4<f16>, 2>;

fn halves_of(value: Octet) -> Halves {
    return Halves(vec4<f16>(value[0]), vec4<f16>(value[1]));
}

// The same for an octet of each input, as it was fetched. One that is stored as f16 is copied, never converted.
#for tensor in tensors if not tensor.writable
    #if tensor.element == "HalfOctet"
fn halves_of_{{ tensor.name }}(words: HalfOctet) -> Halves {
    return Halves(bitcast<vec4<f16>>(words.xy), bitcast<vec4<f16>>(words.zw));
}
    #else
fn halves_of_{{ tensor.name }}(value: Octet) -> Halves { return halves_of(value); }
    #endif
#endfor
