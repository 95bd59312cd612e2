//! Attention maps against PyTorch's, and the sheets that `run --attention` draws.

use pix2seq_wgpu::image::{DynamicImage, Rgba};
use pix2seq_wgpu::{AttentionMaps, Error, ModelFile, Options, picture};
use safetensors::SafeTensors;

use crate::support::clips::{BLUE, paint};
use crate::support::command::Scratch;
use crate::support::{On, fixture, scene};

fn assert_matches_pytorch(name: &str, file: &ModelFile, picture: &DynamicImage) -> AttentionMaps {
    let bytes = std::fs::read(fixture("attention.safetensors")).unwrap();
    let answers = SafeTensors::deserialize(&bytes).unwrap();
    let data = |key: &str| answers.tensor(key).unwrap().data();
    let expected: Vec<f32> = bytemuck::pod_collect_to_vec(data(name));
    let tokens: Vec<u32> = bytemuck::pod_collect_to_vec(data(&format!("{name} tokens")));
    let [exact, ..] = On::ALL.map(|on| {
        let attention = on.model(file.clone()).attention(picture, &tokens).unwrap();
        let got = Vec::from_iter(attention.maps.iter().flat_map(|map| &map.weights));
        assert_eq!(got.len(), expected.len());
        let errors = Vec::from_iter(got.iter().zip(&expected).map(|(got, expected)| (*got - expected).abs()));
        let norm = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
        let (relative, worst) = (norm(&errors) / norm(&expected), errors.iter().copied().fold(0.0, f32::max));
        println!("{name} on {on:?}: relative error {relative:.1e}, and {worst:.1e} in the worst cell");
        assert!(relative.max(worst) <= if on.is_half() { 3e-3 } else { 1e-4 }, "{name} on {on:?}");
        attention
    });
    exact
}

#[test]
fn the_shapes_model_matches_pytorch() {
    for name in ["03.png", "10.png"] {
        let attention = assert_matches_pytorch(name, &ModelFile::shapes(), &scene(name));
        assert_eq!((attention.columns, attention.rows, attention.cell_size), (8, 8, [16.0; 2]));
    }
}

#[test]
fn a_resnet_and_a_vit_with_a_class_token_match_pytorch() {
    let photo = picture::open(fixture("full-size/photo.png")).unwrap();
    for (name, grid) in [("resnet-2022", [6, 6]), ("vit-options-2023", [10, 7])] {
        let file = ModelFile::open(fixture("small").join(name)).unwrap();
        let attention = assert_matches_pytorch(name, &file, &photo);
        assert_eq!([attention.columns, attention.rows], grid);
    }
}

#[test]
fn the_heat_lies_on_the_object_in_pictures_of_any_shape() {
    let model = On::Cpu.model(ModelFile::shapes());
    for (size, [x, y]) in [([640, 400], [440, 60]), ([400, 640], [60, 440])] {
        let picture = paint(size, &[("square", BLUE, [x as f32, y as f32, 140.0])]).into();
        let tokens = model.predict(&picture, &Options::default()).unwrap().tokens;
        let attention = model.attention(&picture, &tokens[..5]).unwrap();
        assert_eq!(attention.maps[4].text, "square");
        let heat = picture::heat(&attention, &attention.maps[4], size);
        let brightness =
            |&Rgba([red, green, blue, _]): &Rgba<u8>| [red, green, blue].map(u32::from).iter().sum::<u32>();
        let (column, row, _) = heat.enumerate_pixels().max_by_key(|pixel| brightness(pixel.2)).unwrap();
        let place = [column * size[0] / heat.width(), row * size[1] / heat.height()];
        // Within half a cell of the square.
        assert!(place[0].abs_diff(x + 70) <= 110 && place[1].abs_diff(y + 70) <= 110, "{place:?}");
    }
}

#[test]
fn any_first_tokens_can_be_asked_for_and_wrong_ones_are_refused() {
    let (model, picture) = (On::Cpu.model(ModelFile::shapes()), scene("03.png"));
    let tokens = model.predict(&picture, &Options::default()).unwrap().tokens;
    let all = model.attention(&picture, &tokens).unwrap();
    for count in [0, 1, 32, 33] {
        assert_eq!(model.attention(&picture, &tokens[..count]).unwrap().maps, all.maps[..count]);
    }
    for wrong in [&[317][..], &[130; 48]] {
        assert!(matches!(model.attention(&picture, wrong), Err(Error::Options(_))));
    }
}

#[test]
fn the_command_draws_a_row_for_each_object() {
    let scratch = Scratch::new();
    scratch.scene("03", "in/a.png");
    paint([128, 96], &[]).save(scratch.path("in/blank.jpg")).unwrap();
    let lines = scratch.shapes("in -o out --attention --json").ok().lines();
    assert_eq!(lines, scratch.shapes("in --json").ok().lines());
    assert_eq!(
        scratch.visible("out"),
        ["a.png", "a.png.attention.png", "blank.jpg", "blank.jpg.attention.png"]
    );

    let (model, picture) = (On::Cpu.model(ModelFile::shapes()), scene("03.png"));
    scratch.shapes("in -o out --attention --precision f32").ok();
    let mut prediction = model.predict(&picture, &Options::default()).unwrap();
    let attention = model.attention(&picture, &prediction.tokens).unwrap();
    let sheet = picture::open(scratch.path("out/a.png.attention.png")).unwrap().into_rgb8();
    assert!(sheet == picture::attention_sheet(&picture, &prediction, &attention));
    prediction.detections.pop().unwrap();
    assert!(picture::attention_sheet(&picture, &prediction, &attention).height() < sheet.height() - 100);

    scratch.write("out/a.png.attention.png", "edited");
    scratch.shapes("in -o out --attention").said("kept");
    assert_eq!(scratch.text("out/a.png.attention.png"), "edited");
    scratch.scene("01", "in/a.png.attention.png");
    scratch.shapes("in -o other --attention").refused(&["would take the place"]);
}

#[test]
fn the_command_refuses_what_has_no_tokens_to_show() {
    let scratch = Scratch::new();
    scratch.scene("01", "a.png");
    scratch.write("clip.mp4", "");
    for (arguments, words) in [
        ("a.png", "--output"),
        ("a.png -o out --tile 64", "--tile"),
        ("a.png -o out --format yolo", "yolo"),
        ("a.png -o out --task caption", "finds objects"),
        ("a.png -o out --task segment --box 1,1,9,9,circle", "--box"),
        ("clip.mp4 -o out", "is for pictures"),
    ] {
        let ran = scratch.shapes(&format!("--attention {arguments}"));
        assert!(!ran.succeeded && ran.stderr.contains(words), "{arguments}: {}", ran.stderr);
    }
    scratch.run("run a.png -o out --attention -m detr-resnet-50").refused(&["does not apply to DETR"]);
    assert!(scratch.files("out").is_empty());
}
