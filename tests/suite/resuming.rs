//! `run --resume` and `export`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::command::Scratch;

#[test]
fn killed_shards_export_to_the_dataset_of_one_unbroken_run() {
    let scratch = Scratch::with_scenes(150);
    for shard in [1, 2] {
        // The output is more than a pipe holds, so the run cannot end before it is killed.
        let arguments = format!("in --json --tokens --conf 0 --shard {shard}/2 --resume {shard}.jsonl");
        scratch.kill_shapes(&arguments);
        let (name, written) = (format!("{shard}.jsonl"), scratch.read(&format!("{shard}.jsonl")));
        assert!(scratch.text(&name).lines().count() < 75);
        scratch.write(&name, [&written[..], br#"{"image":"in/2/8.png","wid"#].concat());
        scratch.run(&format!("export {name} --format coco")).refused(&[&name, "cut short"]);
        scratch.shapes(&arguments).said("of 75 pictures are already in");
        assert_eq!(scratch.text(&name).lines().count(), 75);
        assert!(scratch.shapes(&arguments).said("75 of 75").stdout.is_empty());
    }
    for format in ["coco", "csv"] {
        let exported = scratch.run(&format!("export 2.jsonl 1.jsonl --format {format}")).ok();
        assert!(
            exported.stdout == scratch.shapes(&format!("in --conf 0 --format {format}")).ok().stdout,
            "{format}"
        );
    }
    scratch.run("export 1.jsonl 2.jsonl --format yolo -o exported").ok();
    scratch.shapes("in --conf 0 --format yolo -o direct").ok();
    assert_eq!(scratch.contents("exported"), scratch.contents("direct"));
    for shard in [1, 2] {
        let export = format!("export {shard}.jsonl --format coco");
        scratch.run(&export).refused(&["75 more pictures", "--partial"]);
        let alone = scratch.run(&format!("{export} --partial")).said("75 more pictures").json();
        assert_eq!(alone["images"].as_array().unwrap().len(), 75);
    }
}

#[test]
fn an_unfinished_run_is_no_whole_dataset() {
    let scratch = Scratch::with_scenes(6);
    let export = |files: &str| scratch.run(&format!("export {files} --format csv"));
    let cut = |from: &str, lines| {
        scratch.write("cut.jsonl", String::from_iter(scratch.text(from).split_inclusive('\n').take(lines)))
    };
    scratch.shapes("in in/0/0.png --resume all.jsonl").ok();
    export("all.jsonl").said("exported 6");
    cut("all.jsonl", 4);
    export("cut.jsonl").refused(&["2 more pictures"]);
    export("cut.jsonl all.jsonl").said("exported 6");

    // Another folder's pictures do not make up for them.
    ["01", "02"].iter().for_each(|scene| _ = scratch.scene(scene, format!("other/{scene}.png")));
    scratch.shapes("other --resume other.jsonl").ok();
    export("cut.jsonl other.jsonl").refused(&["2 more pictures"]);

    scratch.write("in/2/last.png", "half a download");
    scratch.scene("07", "in/2/9.png");
    scratch.shapes("in --resume all.jsonl").refused(&["last.png"]);
    export("all.jsonl").refused(&["1 more pictures"]);
    scratch.scene("08", "in/2/last.png");
    scratch.shapes("in --resume all.jsonl").ok();
    export("all.jsonl").said("exported 8");
    assert_eq!(scratch.text("all.jsonl").matches("\"run\":").count(), 2);
}

#[test]
fn export_says_what_it_cannot_find_or_read() {
    let scratch = Scratch::with_scenes(1);
    scratch.scene("02", "in/_root/a.png");
    scratch.write("coco.json", scratch.shapes("in --format coco").ok().stdout);
    scratch.run("export coco.json --format csv").refused(&["coco.json", "other formats"]);
    scratch.shapes("in --resume all.jsonl").ok();
    assert!(!scratch.run("export all.jsonl --format yolo -o here").ok().stderr.contains("not here"));
    std::fs::rename(scratch.path("in"), scratch.path("moved")).unwrap();
    scratch.run("export all.jsonl --format yolo -o gone").said("2 of the pictures are not here");
}

#[test]
fn masks_poses_and_captions_go_through_a_file_unchanged() {
    let scratch = Scratch::with_scenes(6);
    let tasks = "in --task segment,keypoints,caption";
    scratch.write("plain.jsonl", scratch.shapes(&format!("{tasks} --json --resume all.jsonl")).ok().stdout);
    let direct = scratch.shapes(&format!("{tasks} --format coco")).json();
    assert_eq!(scratch.run("export all.jsonl --format coco").json(), direct);
    let plain = scratch.run("export plain.jsonl --format coco").json();
    ["images", "annotations"].iter().for_each(|list| assert_eq!(plain[list], direct[list]));

    ["csv", "yolo"].iter().for_each(|format| {
        _ = scratch.run(&format!("export all.jsonl -o out --format {format}")).refused(&["--task"])
    });
    for task in ["detect", "segment", "keypoints"] {
        scratch.run(&format!("export all.jsonl --format yolo --task {task} -o exported-{task}")).ok();
        scratch.shapes(&format!("in --format yolo --task {task} -o direct-{task} --batch 1")).ok();
        assert_eq!(
            scratch.contents(&format!("exported-{task}")),
            scratch.contents(&format!("direct-{task}"))
        );
    }
}

#[test]
fn another_model_or_other_settings_are_refused() {
    let scratch = Scratch::with_scenes(2);
    scratch.shapes("in/0 --conf 0.3 --classes 1,2 --resume a.jsonl").ok();
    let before = scratch.read("a.jsonl");
    scratch.shapes("in --classes 1,2 --resume a.jsonl").refused(&["confidence is 0.3 there"]);
    for flag in ["--seed 1", "--task segment", "--tokens", "--precision f32"] {
        scratch
            .shapes(&format!("in --conf 0.3 --classes 1,2 --resume a.jsonl {flag}"))
            .refused(&["other settings"]);
    }
    scratch.copy_folder("shapes/checkpoint", "model");
    let converted = || {
        scratch.run("run in/0 -m model --device cpu --conf 0.3 --classes circle,1 --batch 2 --resume a.jsonl")
    };
    converted().said("1 of 1");
    scratch.write("model/labels.json", r#"{"1": "wedge", "2": "circle"}"#);
    converted().refused(&["another model"]);
    assert_eq!(scratch.read("a.jsonl"), before);

    scratch.shapes("in/1 --resume b.jsonl").ok();
    scratch.run("export a.jsonl b.jsonl --format coco").refused(&["b.jsonl", "other settings", "a.jsonl"]);
}

#[test]
fn a_file_of_another_kind_is_left_as_it_is() {
    let scratch = Scratch::with_scenes(1);
    for text in ["my notes".to_owned(), "{\"a\": 1}\n".to_owned(), scratch.shapes("in --json").ok().stdout] {
        scratch.write("file", &text);
        scratch.shapes("in --resume file").refused(&["file: line 1"]);
        assert_eq!(scratch.text("file"), text);
    }
}

#[test]
fn failures_are_tried_again_and_pictures_may_be_added_or_moved() {
    let scratch = Scratch::with_scenes(3);
    scratch.write("in/1/broken.png", "half a download");
    let ran = scratch.shapes("in --json --resume all.jsonl");
    scratch.write("plain.jsonl", &ran.refused(&["broken.png"]).stdout);
    scratch.run("export plain.jsonl --format coco").refused(&["broken.png", "no results"]);
    scratch.run("export plain.jsonl --format coco --partial").said("broken.png");

    // An editor has saved it, too.
    scratch.write(
        "all.jsonl",
        format!("\u{feff}{}", scratch.text("all.jsonl").trim_end().replace('\n', "\r\n")),
    );
    scratch.scene("06", "in/1/broken.png");
    assert_eq!(scratch.shapes("./in/1 --json --resume all.jsonl").ok().lines().len(), 1);
    std::fs::rename(scratch.path("in"), scratch.path("moved")).unwrap();
    scratch.scene("07", "moved/0/-first.png");
    assert_eq!(scratch.shapes("moved --json --resume all.jsonl").ok().lines().len(), 1);
    let (exported, direct) =
        (scratch.run("export all.jsonl all.jsonl --format coco"), scratch.shapes("moved --format coco"));
    assert_eq!(exported.json()["images"], direct.json()["images"]);
}

#[test]
fn one_file_has_one_writer() {
    let scratch = Scratch::with_scenes(2);
    let mut command = scratch.command("run - -m shapes --device cpu --json --resume all.jsonl");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"in/0/0.png\n").unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    scratch.shapes("in --resume all.jsonl").refused(&["another run is writing"]);
    assert!(child.wait().unwrap().success());
    scratch.shapes("in --resume all.jsonl").said("1 of 2");
}

#[test]
fn skipped_pictures_are_not_left_without_their_files() {
    let scratch = Scratch::with_scenes(2);
    scratch.shapes("in --shard 1/2 --resume 1.jsonl").ok();
    scratch.shapes("in --resume 1.jsonl -o out").refused(&["1.jsonl", "without drawn pictures"]);
    scratch.shapes("in --resume 1.jsonl -o out --format yolo").refused(&["without YOLO labels"]);
    scratch.shapes("in --shard 2/2 --resume 2.jsonl -o out").ok();
    scratch.shapes("in --resume 2.jsonl -o out --crops").refused(&["without crops"]);
    scratch.run("export 1.jsonl 2.jsonl --format csv").said("exported 2");
    scratch.shapes("in --resume 2.jsonl -o out").said("1 of 2");
    assert_eq!(scratch.visible("out").len(), 2);
}
