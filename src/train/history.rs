//! What has happened in a run so far.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// For each step that is done.
    pub losses: Vec<f32>,
    pub rates: Vec<f32>,
    /// The number of steps and the AP at each validation.
    pub ap: Vec<(usize, f32)>,
}

impl History {
    pub fn steps(&self) -> usize {
        self.losses.len()
    }

    pub fn ap_at(&self, step: usize) -> Option<f32> {
        self.ap.iter().find(|entry| entry.0 == step).map(|entry| entry.1)
    }

    /// A row for each step, after one for the AP before the first.
    pub fn to_csv(&self) -> String {
        let ap = |step| self.ap_at(step).map(|ap| format!("{ap:.4}")).unwrap_or_default();
        let row = |(step, (loss, rate))| format!("{step},{loss:.5},{rate:.3e},{}\n", ap(step));
        let rows: String = (1..).zip(self.losses.iter().zip(&self.rates)).map(row).collect();
        format!("step,loss,rate,ap\n0,,,{}\n{rows}", ap(0))
    }
}
