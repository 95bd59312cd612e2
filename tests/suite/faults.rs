//! Damaged files, overflow, lack of memory and lost devices.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pix2seq_wgpu::{Batch, Device, Error, Model, ModelFile, Options, Precision, Task, picture, wgpu};
use serde_json::{Value, json};

use crate::support::command::Scratch;
use crate::support::{On, checksum, device, fixture, own_device, saved, scene};

/// Truncates, flips a bit or overwrites a run, more often near the start, where headers are.
fn damage(bytes: &[u8], seed: u32) -> Vec<u8> {
    let random = |index: u32, below: usize| {
        BuildHasherDefault::<DefaultHasher>::default().hash_one([seed, index]) as usize % below
    };
    let reach = if seed.is_multiple_of(2) { bytes.len() } else { bytes.len().min(40_000) };
    let (mut damaged, at) = (bytes.to_vec(), random(0, reach));
    match random(1, 3) {
        0 => damaged.truncate(at),
        1 => damaged[at] ^= 1 << random(2, 8),
        _ => damaged[at..].iter_mut().take(1 + random(2, 16)).for_each(|byte| *byte = random(3, 256) as u8),
    }
    damaged
}

#[test]
fn a_damaged_converted_model_never_opens_as_something_else() {
    let bytes = std::fs::read("assets/shapes.safetensors").unwrap();
    let original = saved(&ModelFile::from_bytes(bytes.clone()).unwrap());
    let opened: Vec<_> =
        (0..1000).filter_map(|seed| ModelFile::from_bytes(damage(&bytes, seed)).ok()).collect();
    assert!(opened.len() < 20);
    assert!(opened.iter().all(|file| saved(file) == original));
}

#[test]
fn a_damaged_checkpoint_never_panics_or_changes_a_weight() {
    let (scratch, original) =
        (Scratch::new(), saved(&ModelFile::open(fixture("shapes/checkpoint")).unwrap()));
    let folder = scratch.copy_folder("shapes/checkpoint", "model");
    for name in scratch.files("model").iter().map(|name| format!("model/{name}")) {
        let (bytes, mut refusals) = (scratch.read(&name), 0);
        for seed in 0..150 {
            scratch.write(&name, damage(&bytes, seed));
            let captions = ModelFile::open(&folder).and_then(|file| {
                assert!(saved(&file).weights == original.weights, "{name}, seed {seed}");
                On::Cpu.model(file).check(&Options { tasks: vec![Task::Caption], ..Options::default() })
            });
            refusals += usize::from(captions.is_err_and(|error| error.to_string().lines().count() == 1));
        }
        assert!(refusals > 10, "{name}");
        scratch.write(&name, bytes);
    }
}

#[test]
fn any_value_in_a_config_is_refused_or_runs() {
    let scratch = Scratch::new();
    let folder = scratch.copy_folder("shapes/checkpoint", "model");
    let config: Value = serde_json::from_slice(&scratch.read("model/config.json")).unwrap();
    let tasks = saved(&ModelFile::shapes()).manifest["tasks"].take();
    let values = [
        json!(0),
        json!(1),
        json!(-1),
        json!(3),
        json!(0.5),
        json!(1e30),
        json!(u32::MAX),
        json!(u64::MAX),
        json!(null),
        json!("x"),
        json!([0, 7]),
    ];
    let options =
        |model: &Model| Options { tasks: model.tasks(), max_objects: Some(1), ..Options::default() };
    let (picture, mut tried) = (scene("01.png"), 0);
    for section in ["/model", "/tasks/0", "/tasks/1", "/tasks/2", "/tasks/3"] {
        for (key, value) in config
            .pointer(section)
            .unwrap()
            .as_object()
            .unwrap()
            .keys()
            .flat_map(|key| values.iter().map(move |value| (key, value)))
        {
            let mut changed = config.clone();
            changed.pointer_mut(section).unwrap()[key] = value.clone();
            scratch.write("model/config.json", changed.to_string());
            let unchanged = |file: &ModelFile| section != "/model" && saved(file).manifest["tasks"] == tasks;
            if let Some(model) =
                ModelFile::open(&folder).ok().filter(|file| !unchanged(file)).map(|file| On::Cpu.model(file))
            {
                let result = model.predict(&picture, &options(&model));
                assert!(matches!(result, Ok(_) | Err(Error::Options(_))), "{key} = {value}: {result:?}");
                tried += 1;
            }
        }
    }
    assert!(tried > 50);
}

#[test]
fn a_damaged_picture_never_panics() {
    use pix2seq_wgpu::image::ImageFormat::{Bmp, Gif, Jpeg, Png, Tiff, WebP};
    for format in [Bmp, Gif, Jpeg, Png, Tiff, WebP] {
        let bytes = crate::pictures::encode(&scene("03.png").thumbnail(24, 24), format);
        assert!((0..200).filter(|&seed| picture::decode(&damage(&bytes, seed)).is_err()).count() > 20);
    }
}

/// The shapes model with one tensor's values changed, and the checksums mended.
fn altered(key: &str, change: impl Fn(f32) -> f32) -> (Scratch, ModelFile) {
    let scratch = Scratch::new();
    let original = &saved(&ModelFile::shapes()).weights[key].1;
    let changed: Vec<_> = bytemuck::pod_collect_to_vec(original).into_iter().map(change).collect();
    let changed: &[u8] = bytemuck::cast_slice(&changed);

    let bytes = std::fs::read("assets/shapes.safetensors").unwrap();
    let mut fields = safetensors::SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
    let mut checksums: Value = serde_json::from_str(&fields["checksums"]).unwrap();
    checksums[key] = json!(checksum(changed));
    fields.insert("checksums".into(), checksums.to_string());
    let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
    let (_, view) = tensors.iter_mut().find(|(name, _)| name == key).unwrap();
    *view = safetensors::tensor::TensorView::new(view.dtype(), view.shape().to_vec(), changed).unwrap();
    let path = scratch.write("model.safetensors", safetensors::serialize(tensors, Some(fields)).unwrap());
    (scratch, ModelFile::open(path).unwrap())
}

#[test]
fn auto_precision_redoes_an_overflow_in_f32() {
    // A bias on the keys shifts all of a query's scores alike, so only f16's range is at stake.
    let (_scratch, file) =
        altered("encoder/transformer_encoder/enc_layers/0/mha/_key_dense/bias", |_| 70_000.0);
    let model = |precision| Model::new(file.clone(), device(), precision).unwrap();
    assert!(matches!(model(Precision::F16).detect(&scene("01.png")), Err(Error::NonFinite)));
    let wide = model(Precision::F32).detect(&scene("01.png")).unwrap();
    assert_eq!((model(Precision::Auto).detect(&scene("01.png")).unwrap(), wide[0].class_id), (wide, 1));
}

#[test]
fn the_cpu_recovers_from_an_overflow_in_its_caches() {
    for attention in ["self_mha", "cross_mha"] {
        let key = format!("decoder/decoder/dec_layers/0/{attention}/_key_dense/bias");
        let (_scratch, file) = altered(&key, |_| 70_000.0);
        let detect =
            |precision| Model::new(file.clone(), &Device::cpu(), precision)?.detect(&scene("01.png"));
        assert!(matches!(detect(Precision::F16), Err(Error::NonFinite)));
        let wide = detect(Precision::F32).unwrap();
        assert_eq!((detect(Precision::Auto).unwrap(), wide[0].class_id), (wide, 1));
    }
}

#[test]
fn weights_that_are_not_finite_give_no_detections() {
    let (scratch, file) = altered("encoder/stem_conv/bias", |_| f32::NAN);
    On::ALL.into_iter().for_each(|on| {
        assert!(matches!(on.model(file.clone()).detect(&scene("01.png")), Err(Error::NonFinite)))
    });
    scratch.scene("01", "a.png");
    scratch.run("run a.png -m model.safetensors --device cpu").refused(&["a.png", "not finite"]);
}

fn on_own_device(limits: wgpu::Limits) -> (wgpu::Device, Model) {
    let (own, device) = own_device(limits);
    (own, Model::new(ModelFile::shapes(), &device, Precision::Auto).unwrap())
}

#[test]
fn too_large_a_batch_is_an_error_unless_it_may_shrink() {
    let (_, model) =
        on_own_device(wgpu::Limits { max_storage_buffer_binding_size: 500_000, ..Default::default() });
    let inputs =
        ["01.png", "03.png", "04.png"].map(|name| model.prepare(&scene(name), &Options::default()).unwrap());
    let counts = |batch| {
        let predictions = model.predict_batch(&inputs, &Options { batch, ..Options::default() })?;
        Ok::<Vec<_>, Error>(
            predictions.into_iter().map(|prediction| prediction.unwrap().detections.len()).collect(),
        )
    };
    assert!(counts(Batch::Exact(8)).unwrap_err().to_string().contains("try a smaller batch"));
    assert_eq!([Batch::Preferred(8), Batch::Auto].map(|batch| counts(batch).unwrap()), [[1, 3, 3]; 2]);
}

#[test]
fn a_lost_device_is_an_error() {
    for is_warm in [false, true] {
        let (device, model) = on_own_device(Default::default());
        if is_warm {
            model.detect(&scene("01.png")).unwrap();
        }
        device.destroy();
        let error = model.detect(&scene("01.png")).unwrap_err();
        assert!(matches!(error, Error::DeviceLost(_)), "{error}");
    }
}
