//! Times each launch of a program.

use web_time::Instant;

use super::Program;
use super::launch::Launch;
use crate::Result;

/// Dispatches per query set and submission.
const CHUNK: usize = 64;

pub struct Timing {
    pub launch: Launch,
    pub seconds: f64,
}

impl Program {
    /// Runs the program once. Times come from GPU timestamps where there are any, and otherwise from waiting.
    pub async fn profile(&mut self) -> Result<Vec<Timing>> {
        let mut timings: Vec<_> =
            self.plan.launches().map(|launch| Timing { launch: launch.clone(), seconds: 0.0 }).collect();
        let launches: Vec<_> =
            self.prelude.iter().chain(&self.body).map(|dispatch| dispatch.launch).collect();
        let stamped = self.gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let chunk = if stamped { CHUNK } else { 1 };
        self.finish().await?;
        for (index, launches) in launches.chunks(chunk).enumerate() {
            let seconds = self.time(index * chunk, launches.len(), stamped).await?;
            launches.iter().zip(seconds).for_each(|(&launch, seconds)| timings[launch].seconds += seconds);
        }
        Ok(timings.split_off(self.plan.prelude.len()))
    }

    async fn time(&mut self, first: usize, count: usize, stamped: bool) -> Result<Vec<f64>> {
        let (gpu, start) = (self.gpu.clone(), Instant::now());
        let (stamps, outcome) = gpu.scoped(|| {
            let descriptor = wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: 2 * count as u32,
            };
            let queries = stamped.then(|| gpu.device.create_query_set(&descriptor));
            for (index, dispatch) in (0..).zip(self.prelude.iter().chain(&self.body).skip(first).take(count))
            {
                let timestamp_writes = queries.as_ref().map(|query_set| wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * index),
                    end_of_pass_write_index: Some(2 * index + 1),
                });
                let mut encoder = gpu.device.create_command_encoder(&Default::default());
                dispatch.record(
                    &mut encoder
                        .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }),
                );
                gpu.queue.submit([encoder.finish()]);
            }
            queries.map(|queries| {
                let stamps = gpu
                    .allocate(16 * count, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
                let mut encoder = gpu.device.create_command_encoder(&Default::default());
                encoder.resolve_query_set(&queries, 0..2 * count as u32, &stamps.buffer, 0);
                gpu.queue.submit([encoder.finish()]);
                stamps
            })
        });
        outcome.await?;
        let Some(stamps) = stamps else {
            self.finish().await?;
            return Ok(vec![start.elapsed().as_secs_f64()]);
        };
        let ticks =
            self.fetch(&stamps.buffer, 0, 16 * count, bytemuck::pod_collect_to_vec::<u8, [u64; 2]>).await?;
        let period = f64::from(gpu.queue.get_timestamp_period()) * 1e-9;
        Ok(ticks.iter().map(|[start, end]| end.saturating_sub(*start) as f64 * period).collect())
    }
}
