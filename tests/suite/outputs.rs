//! What lands on stdout and under `-o`.

use pix2seq_wgpu::picture;
use serde_json::json;

use crate::support::command::Scratch;

fn with_namesakes() -> Scratch {
    let scratch = Scratch::new();
    for (scene, name) in
        [("01", "in/a/1.jpg"), ("02", "in/a/1.png"), ("03", "in/b/1.jpg"), ("05", "in/classes.png")]
    {
        scratch.scene(scene, name);
    }
    scratch
}

#[test]
fn outputs_mirror_the_inputs() {
    let scratch = with_namesakes();
    scratch.shapes("in -o out").ok();
    assert_eq!(scratch.visible("out"), scratch.files("in"));
    assert!(scratch.read("out/b/1.jpg").starts_with(b"\xff\xd8"));
    assert_ne!(
        picture::open(scratch.path("out/a/1.png")).unwrap(),
        picture::open(scratch.path("in/a/1.png")).unwrap()
    );
    scratch.shapes("in/a/1.jpg ./in/b/../b/1.jpg -o files").ok();
    assert_eq!(scratch.visible("files"), ["a/1.jpg", "b/1.jpg"]);
}

#[test]
fn an_output_folder_inside_the_input_is_not_read_back() {
    let scratch = with_namesakes();
    (0..2).for_each(|_| assert_eq!(scratch.shapes("in -o in/out --crops --json").ok().lines().len(), 4));
}

#[test]
fn inputs_are_never_overwritten() {
    let scratch = with_namesakes();
    scratch.scene("04", "in/in/classes.png");
    let contents =
        || scratch.files("in").iter().map(|name| scratch.read(&format!("in/{name}"))).collect::<Vec<_>>();
    let before = contents();
    for arguments in [
        "in -o in",
        "in -o ./in/a/..",
        "in/a/1.png -o in/a",
        "in/classes.png in/in/classes.png -o in/in",
        "in -o .",
    ] {
        let ran = scratch.shapes(&format!("{arguments} --overwrite"));
        assert!(!ran.succeeded && ran.stderr.contains("overwrite"), "{arguments}: {}", ran.stderr);
        assert!(before.iter().all(|bytes| contents().contains(bytes)), "{arguments}");
    }
}

#[cfg(unix)]
#[test]
fn links_cannot_lead_an_output_onto_an_input() {
    let scratch = with_namesakes();
    let before = scratch.read("in/b/1.jpg");
    std::fs::create_dir(scratch.path("out")).unwrap();
    std::os::unix::fs::symlink(scratch.path("in/b"), scratch.path("out/a")).unwrap();
    std::os::unix::fs::symlink(scratch.path("in"), scratch.path("in/a/loop")).unwrap();
    let ran = scratch.shapes("in -o out --json");
    assert_eq!((ran.succeeded, ran.lines().len(), scratch.read("in/b/1.jpg")), (false, 4, before));
}

#[test]
fn yolo_has_contiguous_ids_and_one_file_for_each_picture() {
    let scratch = with_namesakes();
    scratch.shapes("in -o out --format yolo --greedy").ok();
    assert_eq!(
        scratch.visible("out"),
        ["a/1.jpg.txt", "a/1.png.txt", "b/1.txt", "classes.png.txt", "classes.txt", "data.yaml"]
    );
    assert_eq!(scratch.text("out/classes.txt"), "triangle\ncircle\nsquare\n");
    assert_eq!(scratch.text("out/a/1.jpg.txt"), "0 0.169293 0.278214 0.291336 0.388448\n");
    assert_eq!(scratch.text("out/classes.png.txt"), "");
}

#[test]
fn labels_and_names_stay_text() {
    let scratch = Scratch::new();
    scratch.copy_folder("shapes/checkpoint", "model");
    scratch.write("model/labels.json", json!({ "1": "=../../x,\"y\"\n\u{1b}[2J" }).to_string());
    scratch.scene("01", "@a.png");
    scratch.scene("05", "empty.png");
    let run = |format: &str| {
        scratch
            .run(&format!(
                "run @a.png empty.png -m model --device cpu -o out --crops --greedy --format {format}"
            ))
            .ok()
            .stdout
    };

    let rows: Vec<_> =
        csv::Reader::from_reader(run("csv").as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(
        [&rows[0][0], &rows[0][4], &rows[0][6], &rows[1][0], &rows[1][3]],
        ["'@a.png", "'=../../x,\"y\"\n\u{1b}[2J", "3.024", "empty.png", ""]
    );
    assert!(!run("table").contains('\u{1b}'));
    assert_eq!(scratch.visible("out"), ["@a.png", "@a.png.crops/001-_______x__y____2J.png", "empty.png"]);
    assert_eq!(picture::open(scratch.path("out").join(&scratch.visible("out")[1])).unwrap().width(), 38);
    run("yolo");
    assert_eq!(scratch.text("out/classes.txt").lines().count(), 1);
    let yaml = yaml_rust2::YamlLoader::load_from_str(&scratch.text("out/data.yaml")).unwrap();
    assert_eq!(yaml[0]["names"][0].as_str(), scratch.text("out/classes.txt").lines().next());
    run("yolo");
}

#[test]
fn coco_output_is_one_dataset_even_with_failures() {
    let scratch = with_namesakes();
    scratch.write("in/a/0.png", "broken");
    let dataset: serde_json::Value =
        serde_json::from_str(&scratch.shapes("in --format coco --task segment,keypoints").stdout).unwrap();
    assert_eq!(dataset["images"][0], json!({ "id": 2, "file_name": "a/1.jpg", "width": 128, "height": 96 }));
    assert_eq!(
        ["images", "annotations", "categories"].map(|key| dataset[key].as_array().unwrap().len()),
        [4, 5, 3]
    );
    let first = &dataset["annotations"][0];
    assert!(
        first["image_id"] == 2 && first["segmentation"]["counts"].is_string() && first["num_keypoints"] == 3
    );
    assert_eq!([2, 5, 8].map(|place| first["keypoints"][place].as_f64()), [Some(2.0); 3]);
}

#[test]
fn shards_share_no_coco_id() {
    let scratch = Scratch::with_scenes(9);
    let shards = [1, 2, 3].map(|shard| scratch.shapes(&format!("in --format coco --shard {shard}/3")).json());
    for list in ["images", "annotations"] {
        let ids: Vec<_> =
            shards.iter().flat_map(|shard| shard[list].as_array().unwrap()).map(|item| &item["id"]).collect();
        assert!(ids.len() >= 9 && std::collections::HashSet::<_>::from_iter(&ids).len() == ids.len());
    }
}

#[test]
fn a_bitmap_is_as_long_as_its_header_says() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.bmp");
    scratch.shapes("a.bmp -o out").ok();
    let bytes = scratch.read("out/a.bmp");
    assert_eq!(u32::from_le_bytes(bytes[2..6].try_into().unwrap()) as usize, bytes.len());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let scratch = with_namesakes();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    crate::support::command::finish(scratch.command("run in -m shapes --json").stdout(full))
        .refused(&["stdout", "No space left"]);
}
