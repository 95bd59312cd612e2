//! Google's own weights against their known outputs. `tools/test published` runs these, and needs the internet.

use crate::{ModelFile, Options, picture};
use pollster::block_on;

use super::fixtures::{encode, forced_logits};
use crate::testing::On;

/// COCO's `000000039769.jpg`.
fn cats() -> std::path::PathBuf {
    std::env::var_os("PIX2SEQ_TEST_CATS").expect("PIX2SEQ_TEST_CATS names COCO's 000000039769.jpg").into()
}

#[test]
#[ignore = "downloads from Google's bucket; tools/test published"]
fn resnet_640_finds_two_cats_two_remotes_and_a_couch() {
    let file = ModelFile::resolve("resnet-640", |_| {}).unwrap();
    for on in On::ALL {
        let options = Options { confidence: 0.95, ..Options::default() };
        let found =
            on.model(file.clone()).predict(&picture::open(cats()).unwrap(), &options).unwrap().detections;
        let mut labels: Vec<_> = found.iter().map(|found| found.label.as_str()).collect();
        labels.sort_unstable();
        assert_eq!(labels, ["cat", "cat", "couch", "remote", "remote"], "{on:?}");
    }
}

/// The figures are from Niels Rogge's port of Pix2Seq to transformers. The allowance is for JPEG decoders.
#[test]
#[ignore = "downloads from Google's bucket; tools/test published"]
fn vit_b_640_matches_its_known_activations() {
    let rows = [[-4.3100, 2.0648, -0.2276], [-3.3209, 1.9841, 0.9853], [-3.5164, 2.3270, 0.6971]];
    let file = ModelFile::resolve("vit-b-640", |_| {}).unwrap();
    for on in [On::Cpu, On::GpuF32] {
        let (mut session, _) = encode(&on.executor(file.store()), &file.manifest, &cats());
        let encoder: Vec<f32> = block_on(session.encoder.read("encoder")).unwrap();
        for (got, expected) in encoder.chunks(768).zip(&rows) {
            approx::assert_abs_diff_eq!(got[..3], expected[..], epsilon = 0.05);
        }
        approx::assert_abs_diff_eq!(
            forced_logits(&mut session, &[10], &[0], 1)[..3],
            [-8.0233, -7.5682, -7.5682][..],
            epsilon = 0.05
        );
    }
}
