// A vector times part of a matrix, by a whole workgroup. `p` has the tensor's `name`, the part's `rows` and
// `columns` (in octets), and how many loads to start `early`. `origin` and `stride` place a thread's column.

#macro load(p, step)
{{ p.name }}[{{ p.name }}_origin + min({{ p.name }}_row + {{ step * (threads // p.columns) }}u, {{ p.rows - 1 }}u) * {{ p.name }}_stride]
{%- endmacro %}

// Weights do not depend on the input, so their latency can hide behind the work that prepares it.
#macro prefetch(p, origin, stride)
    let {{ p.name }}_origin = {{ origin }};
    let {{ p.name }}_stride = {{ stride }};
    let {{ p.name }}_row = thread / {{ p.columns }}u;
    #for step in range(p.early)
    let {{ p.name }}{{ step }} = {{ load(p, step) }};
    #endfor
#endmacro

// Leaves the sums in `NAME_sum`, in the first `columns` threads. `input(row)` reads the vector.
#macro project(p, input)
    #set slices = threads // p.columns
    var {{ p.name }}_sum = Octet();
    #for step in range((p.rows + slices - 1) // slices)
    #set row = p.name ~ "_row + " ~ step * slices ~ "u"
    {{ "if " ~ row ~ " < " ~ p.rows ~ "u " if (step * slices + (threads - 1) // p.columns) >= p.rows else "" }}{
        {{ p.name }}_sum += {{ input }}({{ row }}) * widen_{{ p.name }}({{ p.name ~ step if step < p.early else load(p, step) }});
    }
    #endfor
    {{ p.name }}_sum = fold({{ p.name }}_sum, {{ p.columns }}u);
#endmacro
