//! What a model's first use on a GPU measures, and later uses look up.

use super::{Model, Workload};
use crate::Result;
use crate::checkpoint::checksum;
use crate::runtime::calibrate::{FIRST_USE_SECONDS, calibrate};
use crate::runtime::{Choices, Request};

impl Model {
    /// Models of one architecture share their choices, and so do nearby batch sizes.
    pub(crate) fn choices_name(&self, batch: usize) -> String {
        let architecture = serde_json::to_vec(&self.engine.architecture).expect("plain data");
        format!("{:08x} batch ~{} {}", checksum(&architecture), batch.next_power_of_two(), self.storage())
    }

    pub(crate) fn known_choices(&self, batch: usize) -> Option<Choices> {
        self.device.0.as_ref()?.memory.choices(&self.choices_name(batch))
    }

    /// Only choices that have been cached are ever used. Rounding depends on them, and a run must repeat exactly.
    pub(crate) async fn choices(&self, batch: usize) -> Result<Choices> {
        let Some(opened) = self.device.0.as_ref().filter(|opened| opened.is_timed()) else {
            return Ok(self.known_choices(batch).unwrap_or_default());
        };
        let _turn = opened.timing.lock().await;
        let is_unknown = || self.known_choices(batch).is_none();
        // Writing also reads what other processes have found since this one started.
        if is_unknown() && opened.memory.is_writable() && is_unknown() {
            (self.notice)(&format!(
                "first use of this model at batch {batch} on this GPU: timing a few settings, for up to {FIRST_USE_SECONDS} s"
            ));
            let workload = Workload::new(self, batch);
            let request = workload.request().map(|request| Request { window: None, ..request });
            let choices = calibrate(&self.engine, workload.shape, request).await?;
            opened.memory.offer_choices(&self.choices_name(batch), choices);
        }
        Ok(self.known_choices(batch).unwrap_or_default())
    }
}
