// Cooperative matrices: f16 operands and f32 sums, `SIZE` on a side.
const SIZE = {{ cooperative }}u;
alias Left = coop_mat{{ cooperative }}x{{ cooperative }}<f16, A>;
alias Right = coop_mat{{ cooperative }}x{{ cooperative }}<f16, B>;
alias Sums = coop_mat{{ cooperative }}x{{ cooperative }}<f32, C>;

// Fragments load from arrays of scalars, as Metal requires. Compilers merge these eight stores.
#macro put_octet(array, index)
    #for i in range(8)
    {{ array }}[{{ index }} + {{ i }}u] = f16(value[{{ i // 4 }}][{{ i % 4 }}]);
    #endfor
#endmacro
