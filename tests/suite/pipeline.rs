//! The pipeline, over sources that only claim to be large.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pix2seq_wgpu::picture::{Header, Picture};
use pix2seq_wgpu::pipeline::{Pipeline, Source};
use pix2seq_wgpu::{Batch, Error, ModelFile, Options, Result, Task};

use crate::support::{On, scene};

#[derive(Default)]
struct Counts {
    loading: AtomicUsize,
    most_loading: AtomicUsize,
}

struct Huge(usize, Arc<Counts>);

impl Source for Huge {
    fn load(&self) -> Result<Picture> {
        self.1.most_loading.fetch_max(self.1.loading.fetch_add(1, SeqCst) + 1, SeqCst);
        let picture = scene("03.png").resize(1024, 1024, pix2seq_wgpu::image::imageops::Triangle);
        self.1.loading.fetch_sub(1, SeqCst);
        assert!(self.0 != 5, "a decoder's panic");
        Ok(picture.into())
    }

    fn header(&self) -> Option<Header> {
        let mut header = Header::default();
        (header.size, header.decoding_bytes) = ([10_000; 2], 900_000_000);
        Some(header)
    }
}

#[test]
fn huge_pictures_are_decoded_one_at_a_time_and_come_out_in_order() {
    for task in [Task::Detect, Task::Keypoints] {
        let (counts, mut results) = (Arc::new(Counts::default()), vec![]);
        let sources: Vec<_> = (0..10).map(|number| Huge(number, counts.clone())).collect();
        let options =
            Options { tasks: vec![task], batch: Batch::Exact(4), greedy: true, ..Options::default() };
        let pipeline = Pipeline::new(On::Cpu.model(ModelFile::shapes()), options, Some(10));
        let emit = |source: Huge, done: Result<pix2seq_wgpu::pipeline::Done>| {
            results.push((source.0, done.ok().map(|done| done.prediction.detections.len())));
            Ok::<(), Error>(())
        };
        pipeline.run(sources, emit).unwrap();
        assert_eq!(results, Vec::from_iter((0..10).map(|number| (number, (number != 5).then_some(3)))));
        assert_eq!(counts.most_loading.load(SeqCst), 1);
    }
}
