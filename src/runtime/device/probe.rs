//! A probe checks one kind of kernel on one driver, by comparing small cases with the reference. It opens a wgpu device
//! of its own, because a pipeline that the driver refuses can lose the whole device.

use std::sync::Arc;

use pollster::block_on;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Kernels;
use super::cache::driver_key;
use crate::gpu::launch::Kernel;
use crate::gpu::lower::{Target, lower};
use crate::gpu::variants::Capabilities;
use crate::gpu::{self, Gpu};
use crate::runtime::cases::Case;
use crate::{Error, Result};

/// The outcome of a probe, which is cached for each driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    /// The driver refused the kernels, got them wrong, crashed or hung. The text says which.
    Failed(String),
    /// The check could not be made, for a reason that may be temporary, such as a shortage of memory. It is retried.
    Postponed(String),
    /// A process began the check and never recorded an outcome: it crashed, hung or was killed.
    Unfinished,
}

#[derive(Serialize, Deserialize)]
pub struct Probe {
    /// The adapter, by its [`driver_key`].
    pub driver: String,
    pub kernels: Kernels,
}

impl Probe {
    /// Runs the check, and calls `progress` after each case that passes.
    pub fn run(&self, progress: impl Fn() + Sync) -> Verdict {
        let gpu = match block_on(self.open()) {
            Ok(gpu) => Arc::new(gpu),
            Err(error) => return Verdict::Postponed(error.to_string()),
        };
        let check = |(case, target): &(Case, Target)| block_on(case.check(&gpu, target)).map(|_| progress());
        match self.cases(gpu.offered).and_then(|cases| cases.par_iter().try_for_each(check)) {
            Ok(()) => Verdict::Passed,
            Err(Error::OutOfMemory(_)) => Verdict::Postponed("the GPU had too little free memory".into()),
            Err(Error::DeviceLost(_)) => Verdict::Failed("the driver refused them".into()),
            Err(error) => Verdict::Failed(error.to_string()),
        }
    }

    /// Finds the adapter afresh and opens it, since WebGPU lets each adapter handle open only one device.
    async fn open(&self) -> Result<Gpu> {
        let adapter =
            gpu::adapters().await.into_iter().find(|adapter| driver_key(&adapter.get_info()) == self.driver);
        let adapter =
            adapter.ok_or_else(|| Error::Device("the adapter was not found a second time".into()))?;
        Gpu::new(&adapter, gpu::request_device(&adapter, self.kernels.features()).await?, None)
    }

    /// The cases to run, all in f16 and with no other fast path: each of [`Case::families`] that uses these kernels
    /// and, for cooperative matrices, a product in each tile size.
    fn cases(&self, offered: Capabilities) -> Result<Vec<(Case, Target)>> {
        let target =
            Target::new(Capabilities { subgroups: self.kernels == Kernels::Subgroups, ..offered }, true);
        let is_fast = |kernel: &Kernel| kernel.subgroups || kernel.is_cooperative();
        let mut cases = vec![];
        for (_, case) in Case::families() {
            let plan = lower(&case.graph, &target)?;
            if self.kernels == Kernels::Plain || plan.launches().any(|launch| is_fast(&launch.kernel)) {
                cases.push((case, target.clone()));
            }
        }
        if let Some((first, _)) = cases.first().cloned() {
            let tiles = first.variants(&target)?.into_iter().filter(|variant| variant.is_cooperative());
            cases.extend(tiles.map(|tile| (first.clone(), Target { forced: vec![tile], ..target.clone() })));
        }
        Ok(cases)
    }
}
