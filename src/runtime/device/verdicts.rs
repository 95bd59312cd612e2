//! Finds out which kinds of kernel a driver gets right, once for each driver and release.

use std::collections::BTreeMap;

use super::cache::{self, driver_key};
use super::probe::{Probe, Verdict};
use super::{Faults, Kernels, Opener, child};
use crate::gpu;

/// Seconds without a finished case, after which the driver counts as hung. A case compiles only a few small kernels.
const PATIENCE: u32 = 15;
/// The limit for the plain kernels, where a false alarm would rule out the whole GPU, and for slow software drivers.
const LONG_PATIENCE: u32 = 120;

type Verdicts = BTreeMap<Kernels, Verdict>;

impl Opener {
    /// Which of the `wanted` kernels must not be used, and why. Those with no cached verdict are checked now. `wanted`
    /// must list the plain kernels first, so that the others are skipped if those fail.
    pub(super) fn faults(&self, info: &wgpu::AdapterInfo, wanted: &[Kernels]) -> Faults {
        let file = format!("{}.verdicts", driver_key(info));
        let mut verdicts: Verdicts = cache::read_json(&file);
        let is_sure = |kernels| matches!(verdicts.get(kernels), Some(Verdict::Passed | Verdict::Failed(_)));
        let mut fresh = vec![];
        if self.checks_again || !wanted.iter().all(is_sure) {
            // A process holds this lock throughout its checks. So an `Unfinished` verdict that is read under the lock
            // comes from a process that has died, not from one that is still checking.
            let _turn = cache::lock(&file);
            verdicts = if self.checks_again { Verdicts::new() } else { cache::read_json(&file) };
            for &kernels in wanted {
                let lacks_plain =
                    matches!(verdicts.get(&Kernels::Plain), Some(Verdict::Failed(_) | Verdict::Unfinished));
                if (kernels == Kernels::Plain || !lacks_plain) && self.should_check(verdicts.get(&kernels)) {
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
            // A postponed check does not rule out the GPU. Opening it will fail anyway if the cause remains.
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
            // The earlier process may have crashed or only been interrupted. Only a child can safely try again.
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
