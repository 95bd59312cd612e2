// Defines `NAME_all`, which merges a value from every thread and gives all of them the result.
// It calls `NAME_merge(a, b)` and, with subgroups, `NAME_subgroup(value)`. Subgroups may have any size from 4 up.
#macro reduction(name, type)
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ "THREADS / 4u" if subgroups else "THREADS" }}>;
var<workgroup> {{ name }}_result: {{ type }};

fn {{ name }}_all(value: {{ type }}) -> {{ type }} {
#if subgroups
    let parts = subgroup_count;
    let part = {{ name }}_subgroup(value);
    if lane == 0u {
        {{ name }}_parts[subgroup] = part;
    }
#else
    const parts = 16u;
    {{ name }}_parts[thread] = value;
    workgroupBarrier();
    if thread < parts {
        var part = value;
        for (var i = 1u; i < THREADS / parts; i++) {
            part = {{ name }}_merge(part, {{ name }}_parts[thread + i * parts]);
        }
        {{ name }}_parts[thread] = part;
    }
#endif
    workgroupBarrier();
    if thread == 0u {
        var merged = {{ name }}_parts[0];
        for (var i = 1u; i < parts; i++) {
            merged = {{ name }}_merge(merged, {{ name }}_parts[i]);
        }
        {{ name }}_result = merged;
    }
    return workgroupUniformLoad(&{{ name }}_result);
}
#endmacro
