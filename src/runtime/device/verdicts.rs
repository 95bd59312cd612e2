//! Finds out which kinds of kernel a driver gets right, once for each driver and release.

use std::collections::BTreeMap;

use super::cache::{self, driver_key};
use super::probe::{Probe, Verdict};
use super::{Faults, Kernels, Opener, child};
use crate::gpu;

/// Seconds in which no case ends, after which a driver has hung. A case compiles a few small kernels.
const PATIENCE: u32 = 15;
/// The same where a wrong verdict would cost the whole GPU, or where the driver is software and so slow.
const LONG_PATIENCE: u32 = 120;

type Verdicts = BTreeMap<Kernels, Verdict>;

impl Opener {
    /// What is wrong with the `wanted` kernels, the plain ones first. Those with no verdict yet are checked now.
    pub(super) fn faults(&self, info: &wgpu::AdapterInfo, wanted: &[Kernels]) -> Faults {
        let file = format!("{}.verdicts", driver_key(info));
        let mut verdicts: Verdicts = cache::read_json(&file);
        let is_sure = |kernels| matches!(verdicts.get(kernels), Some(Verdict::Passed | Verdict::Failed(_)));
        let mut fresh = vec![];
        if self.checks_again || !wanted.iter().all(is_sure) {
            // A process holds this throughout its checks, so an unfinished verdict that is read under it is stale.
            let _turn = cache::lock(&file);
            verdicts = if self.checks_again { Verdicts::new() } else { cache::read_json(&file) };
            for &kernels in wanted {
                let has_gpu = !matches!(verdicts.get(&Kernels::Plain), Some(Verdict::Failed(_)));
                if has_gpu && self.should_check(verdicts.get(&kernels)) {
                    if fresh.is_empty() {
                        (self.notice)(&format!("checking the driver of {}, once", gpu::describe(info)));
                    }
                    fresh.push(kernels);
                    self.check(info, kernels, |verdict| {
                        verdicts.insert(kernels, verdict);
                        _ = cache::write_json(&file, &verdicts);
                    });
                }
            }
        }

        let fault = |&kernels: &Kernels| match verdicts.remove(&kernels)? {
            Verdict::Passed => None,
            // Opening the device will show whether the cause remains.
            Verdict::Postponed(_) if kernels == Kernels::Plain => None,
            Verdict::Failed(cause) | Verdict::Postponed(cause) => Some((kernels, cause)),
            Verdict::Unfinished => Some((kernels, "a program ended while it was checking them".to_owned())),
        };
        let faults: Faults = wanted.iter().filter_map(fault).collect();
        for (kernels, cause) in
            faults.iter().filter(|(kernels, _)| **kernels != Kernels::Plain && fresh.contains(kernels))
        {
            (self.notice)(&format!(
                "{} are turned off: {cause}; `pix2seq-wgpu doctor` tries again",
                kernels.name()
            ));
        }
        faults
    }

    fn should_check(&self, verdict: Option<&Verdict>) -> bool {
        match verdict {
            None | Some(Verdict::Postponed(_)) => true,
            // That may have been a crash or only Ctrl-C, and a child can safely find out which.
            Some(Verdict::Unfinished) => self.checker.is_some(),
            Some(Verdict::Passed | Verdict::Failed(_)) => false,
        }
    }

    fn check(&self, info: &wgpu::AdapterInfo, kernels: Kernels, mut record: impl FnMut(Verdict)) {
        let probe = Probe { driver: driver_key(info), kernels };
        let patience =
            if kernels == Kernels::Plain || gpu::is_software(info) { LONG_PATIENCE } else { PATIENCE };
        match self.checker.as_ref().and_then(|program| child::run(program, &probe, patience).ok()) {
            Some(verdict) => record(verdict),
            None => {
                // If the driver takes this process down, the next one finds this and leaves the kernels alone.
                record(Verdict::Unfinished);
                record(probe.run(|| {}));
            }
        }
    }
}
