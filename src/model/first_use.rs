//! What a model's first use on a GPU measures, and later uses look up.

use super::{Model, Workload};
use crate::Result;
use crate::checksum::checksum;
use crate::runtime::Choices;
use crate::runtime::calibrate::{FIRST_USE_SECONDS, calibrate};

impl Model {
    /// The key under which a model's choices are cached. Models of one architecture share it, and so do nearby batch
    /// sizes.
    pub(crate) fn choices_name(&self, batch: usize) -> String {
        let architecture = format!("{:?}", self.engine.architecture);
        format!(
            "{:08x} batch ~{} {}",
            checksum(architecture.as_bytes()),
            batch.next_power_of_two(),
            self.storage()
        )
    }

    pub(crate) fn known_choices(&self, batch: usize) -> Option<Choices> {
        self.device.0.as_ref()?.tuning.choices(&self.choices_name(batch))
    }

    /// The choices for a batch size, timed now if this is their first use. Choices affect rounding and a later run must
    /// give the same results, so they are only ever used from the cache. If it cannot be written, the defaults apply.
    pub(crate) async fn choices(&self, batch: usize) -> Result<Choices> {
        let Some(opened) = &self.device.0 else { return Ok(Choices::default()) };
        let name = self.choices_name(batch);
        let known = || opened.tuning.choices(&name);
        if known().is_some() || !opened.is_timed {
            return Ok(known().unwrap_or_default());
        }
        let _turn = opened.timing.lock().await;
        // `is_writable` also reloads the file, so `known` sees what other threads and processes have found meanwhile.
        if opened.tuning.is_writable() && known().is_none() {
            (self.notice)(&format!(
                "first use of this model at batch {batch} on this GPU: timing a few settings, for up to {FIRST_USE_SECONDS} s"
            ));
            let workload = Workload::new(self, batch);
            let choices = calibrate(&self.engine, workload.shape, workload.request()).await?;
            opened.tuning.offer_choices(&name, choices);
        }
        Ok(known().unwrap_or_default())
    }
}
