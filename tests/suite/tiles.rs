//! Pictures that are too large or too crowded for one look.

use pix2seq_wgpu::{Device, Model, ModelFile, Options, Precision, Task};
use serde_json::json;

use crate::support::clips::{BLUE, RED, Shape, paint};
use crate::support::command::Scratch;
use crate::support::json_fixture;

/// Shapes of 26 to 44 pixels, one to each cell of 170, wherever the tiles' edges fall.
fn crowd(columns: usize, rows: usize) -> Vec<Shape> {
    let shape = |index: usize| {
        let corner = [index % columns * 170 + index * 37 % 120, index / columns * 170 + index * 53 % 120];
        let place = [corner[0] as f32, corner[1] as f32, (26 + index * 7 % 19) as f32];
        (["triangle", "circle", "square"][index % 3], [RED, BLUE][index / 3 % 2], place)
    };
    (0..columns * rows).map(shape).collect()
}

#[test]
fn tiles_find_small_objects_once() {
    let (scratch, shapes) = (Scratch::new(), crowd(12, 9));
    paint([2048, 1536], &shapes).save(scratch.path("crowd.png")).unwrap();
    scratch.shapes("crowd.png").said("try --tile");
    let objects = (0..).zip(&shapes).map(|(index, (_, _, [x, y, side]))| {
        json!({ "id": index + 1, "image_id": 1, "category_id": index % 3 + 1, "bbox": [x, y, side, side], "area": side * side })
    });
    let truth = json!({
        "images": [{ "id": 1, "file_name": "crowd.png", "width": 2048, "height": 1536 }],
        "categories": [{ "id": 1, "name": "triangle" }, { "id": 2, "name": "circle" }, { "id": 3, "name": "square" }],
        "annotations": Vec::from_iter(objects),
    });
    scratch.write("truth.json", truth.to_string());
    let flags =
        "--model shapes --device cpu --tile 128 --overlap 0.375 --conf 0.5 --json --save-results found.json";
    let scores = scratch.run(&format!("eval --images . --annotations truth.json {flags}")).json();
    let found = serde_json::from_slice::<Vec<serde_json::Value>>(&scratch.read("found.json")).unwrap().len();
    assert!(scores["AP"].as_f64() > Some(0.9) && found <= 113, "{found} objects, {scores}");
}

#[test]
fn each_object_gets_one_whole_mask_and_pose() {
    let model = Model::new(ModelFile::shapes(), &Device::cpu(), Precision::Auto).unwrap();
    // The square is larger than a tile, and the triangle lies over a tile's edge.
    let shapes = [("triangle", RED, [105.0, 300.0, 40.0]), ("square", BLUE, [190.0, 30.0, 170.0])];
    let picture = paint([400, 380], &shapes).into();
    let tasks = vec![Task::Segment, Task::Keypoints, Task::Caption];
    let found = model
        .predict(&picture, &Options { tasks, tile: Some(128), overlap: 0.4, ..Options::default() })
        .unwrap();
    assert!(found.caption.is_some());
    for ((kind, _, [x, y, side]), share) in shapes.into_iter().zip([0.5, 1.0]) {
        let is_it = |object: &&pix2seq_wgpu::Detection| {
            object.label == kind
                && (object.bounds[2] - x - side).abs() < 8.0
                && (object.bounds[0] - x).abs() < 8.0
        };
        let [object] = found.detections.iter().filter(is_it).collect::<Vec<_>>()[..] else {
            panic!("{found:?}")
        };
        let mask = object.mask.as_ref().unwrap();
        assert_eq!((mask.width, mask.height, mask.runs.iter().sum()), (400, 380, 400 * 380));
        let is_inside =
            |&(u, v): &(u32, u32)| (x..x + side).contains(&(u as f32)) && (y..y + side).contains(&(v as f32));
        let inside = mask.pixels().filter(is_inside).count() as f32;
        assert!(
            inside > 0.9 * mask.area() as f32 && (inside / (share * side * side) - 1.0).abs() < 0.2,
            "{kind}: {inside}"
        );
        let has_apex =
            object.keypoints.iter().any(|point| (point.x - x - side / 2.0).hypot(point.y - y) < 4.0);
        assert_eq!(has_apex, kind == "triangle");
    }
}

#[test]
fn a_picture_within_one_tile_gives_what_it_gives_without() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    let run = |flags: &str| scratch.shapes(&format!("a.png --task segment,keypoints,caption --json {flags}"));
    assert_eq!(run("--tile 512").json(), run("").json());
    assert_eq!(run("--tile 512 --box 5,5,60,60,circle").json(), run("--box 5,5,60,60,circle").json());
    run("--tile 8").refused(&["--tile must be at least 32"]);
    run("--tile 64 --overlap 20").refused(&["--overlap is 20"]);
    run("--tile 64 --tokens").refused(&["--tokens", "--tile"]);
}

#[test]
fn a_full_list_is_told_of() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    scratch.shapes("a.png --max-objects 2").said("a.png fills the model's whole list").said("--tile");
    assert!(!scratch.shapes("a.png").ok().stderr.contains("--tile"));

    scratch.copy_folder("shapes/scenes", "in");
    scratch.write("truth.json", json_fixture("shapes/truth.json").to_string());
    let eval = "eval -m shapes --device cpu --images in --annotations truth.json --max-objects 2";
    assert_eq!(scratch.run(eval).ok().stderr.matches("fills the model's whole list").count(), 1);
}
