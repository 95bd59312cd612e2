// Cooperative matrices: f16 operands and f32 sums, `SIZE` on a side.
const SIZE = {{ cooperative }}u;
alias Left = coop_mat{{ cooperative }}x{{ cooperative }}<f16, A>;
alias Right = coop_mat{{ cooperative }}x{{ cooperative }}<f16, B>;
alias Sums = coop_mat{{ cooperative }}x{{ cooperative }}<f32, C>;

// This thread's subgroup. Where the size is fixed it is worked out, since one NVIDIA driver is reported to crash on
// a kernel that has both matrices and subgroup built-ins.
fn own_warp() -> u32 {
#if fixed_lanes is none
    return subgroup;
#else
    return thread / {{ fixed_lanes }}u;
#endif
}

// Workgroups are sized for the largest subgroups. If the driver makes smaller ones, the extra ones only move data.
fn holds_fragments(warps: u32) -> bool {
#if fixed_lanes is none
    return subgroup < warps;
#else
    return THREADS == warps * {{ fixed_lanes }}u || own_warp() < warps;
#endif
}

// Eight f16 values, ready for a tile. Those stored as f16 are copied, never converted.
alias Halves = array<vec4<f16>, 2>;

fn halves_of_HalfOctet(words: HalfOctet) -> Halves {
    return Halves(bitcast<vec4<f16>>(words.xy), bitcast<vec4<f16>>(words.zw));
}

fn halves_of_Octet(value: Octet) -> Halves {
    return Halves(vec4<f16>(value[0]), vec4<f16>(value[1]));
}

// Defines `put_TILE`. Fragments load from arrays of scalars, as Metal requires; compilers merge neighbouring stores.
#macro put(tile, step="1u")
fn put_{{ tile }}(index: u32, value: Halves) {
    #for i in range(8)
    {{ tile }}[index + {{ i }}u * {{ step }}] = value[{{ i // 4 }}][{{ i % 4 }}];
    #endfor
}
#endmacro

// The `Halves` of an octet of the named tensor.
#macro halves(name, value)
{%- set element = (tensors | selectattr("name", "eq", name) | first).element -%}
halves_of_{{ "HalfOctet" if element == "HalfOctet" else "Octet" }}({{ value }})
{%- endmacro %}
