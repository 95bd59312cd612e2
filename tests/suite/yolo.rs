//! Pre-labelling a YOLO dataset, correcting it, and reading it back.

use crate::support::command::{Ran, Scratch, finish};

const CORRECTION: &str = "2 0.5 0.5 0.1 0.1\r\n";

fn label(scratch: &Scratch, arguments: &str) -> Ran {
    scratch.shapes(&format!("-o out --format yolo --greedy {arguments}"))
}

#[test]
fn every_correction_survives_another_run() {
    let scratch = Scratch::with_scenes(4);
    label(&scratch, "in --classes triangle").ok();
    scratch.scene("06", "in/1/new.png");
    scratch.scene("07", "in/1/labelled.png");
    let own = [
        ("out/0/0.txt", CORRECTION),
        ("out/0/3.txt", CORRECTION),
        ("out/1/labelled.txt", CORRECTION),
        ("out/classes.txt", "\u{feff}Triangle \r\ncircle\r\nsquare\r\nhexagon\r\n\r\n"),
    ];
    own.iter().for_each(|(name, text)| _ = scratch.write(name, text));
    let untouched = scratch.text("out/2/2.txt");
    label(&scratch, "in --conf 0").said("kept 3 files");
    own.iter().for_each(|(name, text)| assert_eq!(scratch.text(name), *text));
    assert!(scratch.text("out/2/2.txt").len() > untouched.len() && !scratch.text("out/1/new.txt").is_empty());
    assert!(scratch.text("out/data.yaml").contains("3: \"hexagon\""));

    label(&scratch, "in --overwrite").ok();
    assert!(scratch.text("out/0/0.txt") != CORRECTION && scratch.text("out/classes.txt").contains("hexagon"));
}

#[test]
fn a_folder_keeps_one_numbering() {
    let scratch = Scratch::with_scenes(1);
    scratch.write("out/mine.txt", CORRECTION);
    label(&scratch, "in").refused(&["mine.txt", "classes.txt"]);
    scratch.write("out/classes.txt", "dog\nsquare\nwedge\n");
    label(&scratch, "in --overwrite").refused(&["lacks \"triangle\", \"circle\""]);
    label(&scratch, "in --classes triangle,square --map wedge=triangle").ok();
    assert!(scratch.text("out/0/0.txt").starts_with("2 "));
    scratch.write("out/classes.txt", "square\ndog\nwedge\n");
    label(&scratch, "in --classes square").refused(&["number \"dog\" differently"]);

    scratch.write("set/data.yaml", "val: images\nnames: [square, circle, triangle]");
    scratch.scene("01", "set/images/val/a.png");
    scratch.shapes("set/images/val -o set/labels/val --format yolo").ok();
    assert!(scratch.text("set/labels/val/a.txt").starts_with("2 "));
}

#[test]
fn labels_of_a_few_new_pictures_go_where_a_whole_run_puts_them() {
    let scratch = Scratch::with_scenes(3);
    label(&scratch, "in/1/1.png --root in").ok();
    label(&scratch, "in/2").ok();
    let list = std::fs::File::open(scratch.write("list", "in/0/0.png\n")).unwrap();
    finish(scratch.command("run - -m shapes --device cpu -o out --format yolo --greedy").stdin(list)).ok();
    assert_eq!(scratch.visible("out"), ["0/0.txt", "1/1.txt", "2/2.txt", "classes.txt", "data.yaml"]);

    scratch.scene("09", "other/0/0.png");
    label(&scratch, "other").refused(&["0.txt is for another picture"]);
}

#[test]
fn a_wider_run_leaves_earlier_labels_in_their_place() {
    let scratch = Scratch::with_scenes(2);
    label(&scratch, "in/0").ok();
    scratch.write("out/0.txt", CORRECTION);
    label(&scratch, "in").said("kept 1 file");
    assert_eq!(scratch.visible("out"), ["0.txt", "1/1.txt", "classes.txt", "data.yaml"]);
}

#[cfg(unix)]
#[test]
fn a_namesake_does_not_orphan_a_correction() {
    let scratch = Scratch::with_scenes(1);
    label(&scratch, "in").ok();
    scratch.write("out/0/0.txt", CORRECTION);
    scratch.scene("02", "in/0/0.jpg");
    label(&scratch, "in").said("kept 1 file");
    assert_eq!(scratch.visible("out/0"), ["0.jpg.txt", "0.txt"]);
    assert_eq!(scratch.read("out/.linked/images/0/0.jpg.jpg"), scratch.read("in/0/0.jpg"));
}

#[test]
fn boxes_masks_and_poses_read_back_as_they_were_found() {
    let places = ["set/labels", "set/images", "elsewhere"];
    for (task, output) in ["detect", "keypoints", "segment"].into_iter().zip(places) {
        // Pictures that lie elsewhere are reached by links, which Windows does not allow every user.
        let (scratch, output) = (Scratch::new(), if cfg!(unix) { output } else { places[0] });
        scratch.copy_folder("shapes/scenes", "set/images/sub");
        scratch.scene("02", "set/images/01.png");
        scratch.shapes(&format!("set/images -o {output} --format yolo --greedy --task {task}")).ok();
        let found = scratch.shapes(&format!("set/images --json --greedy --task {task}")).ok();
        scratch.write("found.jsonl", found.stdout);
        for source in ["--results found.jsonl", "-m shapes --device cpu --greedy"] {
            let figures = scratch
                .run(&format!("eval --annotations {output}/data.yaml --task {task} --json {source}"))
                .json();
            let lowest = if task == "segment" { 0.97 } else { 0.9999 };
            assert!(
                figures["images"] == 25 && figures["AP"].as_f64().unwrap() >= lowest,
                "{task}: {figures}"
            );
        }
    }
}

#[test]
fn a_mask_with_a_hole_and_two_parts_is_one_polygon() {
    let scratch = Scratch::new();
    let inside = |x, y| {
        ((10..60).contains(&x) && (10..60).contains(&y) && !((20..50).contains(&x) && (20..50).contains(&y)))
            || (x >= 100 && y >= 80)
    };
    let pixels: Vec<_> = (0..128 * 96).map(|at| u8::from(inside(at / 96, at % 96))).collect();
    let counts = hotcoco::mask::rle_to_string(&hotcoco::mask::encode(&pixels, 96, 128).unwrap());
    let line = serde_json::json!({ "image": "images/a.png", "width": 128, "height": 96, "detections": [
        { "box": [10, 10, 128, 96], "class_id": 7, "label": "ring", "score": 1, "mask": { "size": [96, 128], "counts": counts } }] });
    scratch.scene("01", "images/a.png");
    scratch.write("found.jsonl", line.to_string());
    scratch.run("export found.jsonl --format yolo -o labels").ok();
    assert_eq!(scratch.text("labels/a.txt").split(' ').count(), 1 + 2 * (4 + 6 + 6));
    let figures =
        scratch.run("eval --annotations labels/data.yaml --results found.jsonl --task segment --json").json();
    assert!(figures["AP"].as_f64().unwrap() > 0.9999);
}

#[test]
fn datasets_as_other_tools_write_them() {
    let scratch = Scratch::new();
    scratch.scene("01", "set/valid/images/A.PNG");
    scratch.scene("05", "set/valid/images/background.png");
    scratch.write("set/val.txt", "./valid/images/A.PNG\r\n./valid/images/background.png\r\n");
    let score = |yaml: &str, row: &str| {
        scratch.write("set/data.yaml", yaml);
        scratch.write("set/valid/labels/A.txt", row);
        scratch.run("eval --annotations set/data.yaml -m shapes --device cpu --greedy --json")
    };
    let (roboflow, row) = (
        "val: ../valid/images\nnc: 2\nnames: ['dog', 'Triangle']",
        "\u{feff}1 0.1693 0.2782\t0.2913 0.3884 \r\n\r\n",
    );
    for yaml in [
        roboflow,
        "\u{feff}path: /another/machine\r\nval: val.txt # a list\r\nnames:\r\n  1: triangle\r\n  0: 7\r\n",
    ] {
        assert!(score(yaml, row).json()["AP"].as_f64().unwrap() > 0.9999);
    }
    score(roboflow, "\n2 0.5 0.5 0.1 0.1").refused(&["A.txt, line 2", "class 2"]);
    score(roboflow, "1 21 26 37 37").refused(&["A.txt, line 1", "not a fraction"]);
    score("val: gone\nnames: [a]", row).refused(&["gone, which is not there"]);
}

#[test]
fn namesakes_are_scored_against_their_own_labels() {
    let scratch = Scratch::new();
    for (scene, name) in [("01", "a.png"), ("09", "a.jpg"), ("03", "b.png"), ("04", "classes.png")] {
        scratch.scene(scene, format!("images/{name}"));
    }
    scratch.shapes("images -o labels --format yolo --greedy").said("Ultralytics will not find");
    let score = || scratch.run("eval --annotations labels/data.yaml -m shapes --device cpu --greedy --json");
    assert!(score().json()["AP"].as_f64().unwrap() > 0.9999);
    scratch.write("labels/a.txt", CORRECTION);
    score().refused(&["a.txt or", "a.jpg.txt"]);

    // Here `a.jpg.txt` is the usual name for another picture's labels.
    scratch.scene("01", "set/images/a.jpg");
    scratch.scene("09", "set/images/a.jpg.png");
    scratch.write("set/data.yaml", "val: images\nnames: [triangle, circle]");
    scratch.write("set/labels/a.txt", scratch.read("labels/a.png.txt"));
    scratch.write("set/labels/a.jpg.txt", scratch.read("labels/a.jpg.txt"));
    let figures =
        scratch.run("eval --annotations set/data.yaml -m shapes --device cpu --greedy --json").json();
    assert!(figures["AP"].as_f64().unwrap() > 0.9999);
}

#[test]
fn boxes_and_polygons_never_share_a_folder() {
    let scratch = Scratch::new();
    scratch.scene("03", "in/a.png");
    label(&scratch, "in").ok();
    label(&scratch, "in --task segment").refused(&["is for boxes", "polygons"]);
}
