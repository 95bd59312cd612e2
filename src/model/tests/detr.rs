//! DETR's trained weights against transformers' tensors.

use pollster::block_on;

use crate::checkpoint::Family;
use crate::nets::config::Resize;
use crate::nets::detr::{BOX_LOGITS, CLASS_LOGITS, detr};
use crate::runtime::{Choices, Session, Shape};
use crate::testing::{Expected, On, assert_close, fixture, own_device, trained_detr};
use crate::{Model, Precision, picture, tasks};

fn tensors_match(on: On) {
    let (file, expected) = (trained_detr(), Expected::open("detr/photo.safetensors"));
    let Family::Detr(model) = &file.manifest.family else { panic!("not DETR") };
    let photo = picture::open(fixture("full-size/photo.png")).unwrap().into_rgb8();
    let (pixels, frame) = tasks::detr::prepare(model, &photo, picture::Region::of(&photo)).unwrap();
    assert_eq!([frame.padded[1], frame.padded[0]][..], expected.get::<u32>("input_size"));

    let (executor, size) = (on.executor(file.store()), [frame.padded[1] as usize, frame.padded[0] as usize]);
    let mut session = block_on(Session::new(
        &executor,
        &file.manifest.family.architecture(),
        Shape { batch: 1, size },
        Choices::default(),
    ))
    .unwrap();
    session.encoder = block_on(executor.compile(&detr(model, size).with_landmarks(), None)).unwrap();
    session.load([&pixels[..]]);
    block_on(session.encode()).unwrap();
    let mut read = |name| block_on(session.encoder.read::<f32>(name)).unwrap();
    assert_close("encoder", &read("encoder")[..8 * 256], &expected.get("encoder"), 1e-3);
    assert_close("logits", &read(CLASS_LOGITS), &expected.get("logits"), 1e-3);
    let boxes: Vec<_> = read(BOX_LOGITS).iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect();
    assert_close("boxes", &boxes, &expected.get("boxes"), 1e-3);
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn cpu() {
    tensors_match(On::Cpu);
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn gpu_f32() {
    tensors_match(On::GpuF32);
}

#[test]
#[ignore = "needs Hugging Face; tools/test"]
fn mixed_sizes_neither_compile_nor_grow() {
    let (mut file, (_, device)) = (trained_detr(), own_device(wgpu::Limits::default()));
    let Family::Detr(net) = &mut file.manifest.family else { panic!("not DETR") };
    net.resize = Resize::Edges { shortest_edge: 64, longest_edge: 128 };
    let model = Model::new(file, &device, Precision::Auto).unwrap();
    let photo = picture::open(fixture("full-size/photo.png")).unwrap();
    let counts = [[400, 200], [200, 400], [300, 200], [9, 300], [200, 250], [200, 200], [230, 200]].map(
        |[width, height]| {
            model.detect(&photo.thumbnail_exact(width, height)).unwrap();
            let (gpu, _) = device.target(true).unwrap();
            (gpu.pipelines.count(), gpu.counts().bytes)
        },
    );
    assert!(counts.iter().all(|&(pipelines, bytes)| pipelines == counts[0].0 && bytes <= counts[1].1));
}
