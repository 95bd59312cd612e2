//! Shares buffers among tensors whose lifetimes do not overlap.

use std::cmp::Reverse;

pub struct Assignment {
    /// Each tensor's buffer; none for a tensor that no step uses.
    pub buffer_of: Vec<Option<usize>>,
    pub sizes: Vec<usize>,
}

/// `steps` lists the tensors that each step touches. Those that are not `reusable` get buffers to themselves.
pub fn assign(sizes: &[usize], steps: &[Vec<usize>], reusable: impl Fn(usize) -> bool) -> Assignment {
    let mut lives: Vec<_> = (0..sizes.len()).map(|id| (!reusable(id)).then_some([0, usize::MAX])).collect();
    for (step, tensors) in steps.iter().enumerate() {
        for &id in tensors {
            let life = lives[id].get_or_insert([step, step]);
            life[1] = life[1].max(step);
        }
    }

    // Largest first, so that a buffer never has to grow for a tensor that is assigned to it later.
    let mut order: Vec<_> = lives.iter().enumerate().filter_map(|(id, life)| Some((id, (*life)?))).collect();
    order.sort_by_key(|&(id, _)| Reverse(sizes[id]));
    let mut tenants: Vec<Vec<[usize; 2]>> = Vec::new();
    let mut assignment = Assignment { buffer_of: vec![None; sizes.len()], sizes: Vec::new() };
    for (id, [first, last]) in order {
        let is_free = |lives: &Vec<[usize; 2]>| lives.iter().all(|life| life[1] < first || last < life[0]);
        let buffer = tenants.iter().position(is_free).unwrap_or_else(|| {
            tenants.push(Vec::new());
            assignment.sizes.push(sizes[id]);
            tenants.len() - 1
        });
        tenants[buffer].push([first, last]);
        assignment.buffer_of[id] = Some(buffer);
    }
    assignment
}
