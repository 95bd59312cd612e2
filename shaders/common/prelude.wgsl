// Comes before every kernel. It declares the bindings and parameters that the host's `Launch` lists, and the entry
// point, which calls the kernel's `run` with its workgroup's index. For a tensor `x`, it declares:
//   x                         the binding, an array of `Stored_x`
//   widen_x, load_x, store_x  if it holds octets: these take and give f32, whether it is stored as f16 or f32
// The launch's parameters are the fields of `params`.
#if fragments is defined
enable f16;
enable wgpu_cooperative_matrix;
// Cooperative operations need control flow to be uniform only within a subgroup. It is, but naga cannot prove that.
diagnostic(off, derivative_uniformity);
#endif

// An octet is eight neighbouring channels, which is one 16-byte load in f16, and a quad is four.
// Rows are padded with zeros to whole octets.
alias Octet = mat2x4<f32>;
const ONES = vec4(1.0);
// Stands in for minus infinity, which WGSL leaves undefined.
const LOWEST = -1e30;

// `sum` plus a dot product. The order of operations is explicit, so that a compiler cannot round one unrolled row
// differently from another, and a token's result does not depend on which row it is in.
fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn add_octet_dot(sum: f32, a: Octet, b: Octet) -> f32 {
    return add_dot(add_dot(sum, a[0], b[0]), a[1], b[1]);
}

const THREADS = {{ threads }}u;
var<private> thread: u32;

struct Params {
#for name in params
    {{ name }}: u32,
#endfor
}
@group(0) @binding(0) var<uniform> params: Params;

#include "common/half.wgsl"
#include "common/sequence.wgsl"

#for tensor in tensors
#set name = tensor.name
alias Stored_{{ name }} = {{ tensor.element }};
@group(0) @binding({{ loop.index }})
var<storage, {{ "read_write" if tensor.writable else "read" }}> {{ name }}: array<Stored_{{ name }}>;
#if tensor.element in ["Octet", "HalfOctet"]
    #if tensor.element == "HalfOctet"
fn widen_{{ name }}(stored: HalfOctet) -> Octet { return from_half(stored); }
fn narrow_{{ name }}(value: Octet) -> HalfOctet { return to_half(value); }
    #else
fn widen_{{ name }}(stored: Octet) -> Octet { return stored; }
fn narrow_{{ name }}(value: Octet) -> Octet { return value; }
    #endif
fn load_{{ name }}(index: u32) -> Octet { return widen_{{ name }}({{ name }}[index]); }
    #if tensor.writable
fn store_{{ name }}(index: u32, value: Octet) { {{ name }}[index] = narrow_{{ name }}(value); }
    #endif
#endif
#endfor

#set in_subgroups = subgroups or (fragments is defined and fragments.fixed_lanes is none)
#if in_subgroups
var<private> subgroup: u32;
var<private> subgroup_count: u32;
var<private> lane: u32;
#endif

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) thread_index: u32,
#if in_subgroups
    @builtin(subgroup_id) subgroup_index: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) lane_index: u32,
#endif
) {
    thread = thread_index;
#if in_subgroups
    subgroup = subgroup_index;
    subgroup_count = subgroups;
    lane = lane_index;
#endif
#for tensor in tensors if tensor.pinned
    // This store never runs. It stops the compiler from treating the buffer as read-only, and so from moving the
    // kernel's early loads down past a barrier to their first use.
    if params.first_group == 0xffffffffu {
        {{ tensor.name }}[0] = Stored_{{ tensor.name }}();
    }
#endfor
    run(params.first_group + workgroup.x);
}
