//! What decoding asks of a GPU.

use pollster::block_on;

use crate::testing::{own_device, scene};
use crate::{Generation, Model, ModelFile, diagnostics};

#[test]
fn decoding_stops_once_every_sequence_has_ended() {
    let (_, device) = own_device(wgpu::Limits::default());
    let model = Model::new(ModelFile::shapes(), &device, crate::Precision::Auto).unwrap();
    let (mut encoded, (gpu, _)) = (model.encode(&scene("01.png")).unwrap(), device.target(true).unwrap());
    let mut dispatches = |stop_tokens| {
        let before = gpu.counts().dispatches;
        encoded.generate(&[vec![10], vec![13]], &Generation { stop_tokens, ..Generation::new(47) }).unwrap();
        gpu.counts().dispatches - before
    };
    assert!(2 * dispatches(vec![101, 257]) < dispatches(vec![]));

    let figures = block_on(diagnostics::bench(&model, 1, 1, true)).unwrap();
    assert_eq!((figures.allocations, figures.dispatches_per_pass), (0, 12));
    assert!(figures.tokens_per_pass > 1.0 && figures.dispatches_per_token < 12.0);
    assert!(figures.profile.iter().any(|row| row.kernel.starts_with("attend") && row.ms > 0.0));
    drop(encoded);
    let single = block_on(diagnostics::bench(&model.with_window(1).unwrap(), 1, 1, false)).unwrap();
    assert_eq!((single.waits_per_image, single.allocations, single.tokens_per_pass), (1.0, 0, 1.0));
}
