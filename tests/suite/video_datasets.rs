//! Frames in each format, and resuming a video.

use serde_json::{Value, json};

use crate::support::command::Scratch;

fn with_clip(frames: usize) -> Scratch {
    let scratch = Scratch::new();
    scratch.scene("01", "in/a.png");
    scratch.clip(frames, "-pix_fmt yuv420p -crf 10 in/b.mp4");
    scratch
}

#[test]
fn every_format_tells_the_frame() {
    let scratch = with_clip(4);
    let run = |flags: &str| scratch.shapes(&format!("in --videos --every 2 --track {flags}")).ok();
    let table = run("").stdout;
    assert!(
        table.contains("b.mp4, frame 2 at 0.080 s (128×96, 2 objects)") && table.contains("  track 2"),
        "{table}"
    );

    let csv = run("--format csv").stdout;
    let rows = Vec::from_iter(csv.lines());
    assert!(rows[0].ends_with(",y1,frame,time,track_id") && rows[1].ends_with(",,,"), "{csv}");
    assert!(rows.last().unwrap().contains(",2,0.08,"), "{csv}");

    let coco = run("--format coco -o out --frames --crops").json();
    let image = &coco["images"][2];
    let name = "b.mp4.frames/000002.jpg";
    assert_eq!(
        [&image["file_name"], &image["video"], &image["frame"]],
        [&json!(name), &json!("b.mp4"), &json!(2)]
    );
    let of_frame = |object: &&Value| object["image_id"] == image["id"] && object["track_id"].is_u64();
    assert_eq!(coco["annotations"].as_array().unwrap().iter().filter(of_frame).count(), 2);
    assert_eq!(image::image_dimensions(scratch.path("out").join(name)).unwrap(), (128, 96));
    assert_eq!(scratch.visible(&format!("out/{name}.crops")).len(), 2);

    // The lines are results for that dataset.
    scratch.write("truth.json", coco.to_string());
    scratch.write("found.jsonl", run("--json").stdout);
    assert!(
        scratch.run("eval --annotations truth.json --results found.jsonl --json").json()["AP"].as_f64()
            > Some(0.99)
    );
}

#[test]
fn yolo_labels_come_with_their_frames_from_run_and_from_export() {
    let scratch = with_clip(5);
    scratch.shapes("in --videos --every 2 --format yolo -o direct --resume all.jsonl").ok();
    scratch.run("export all.jsonl --format yolo -o exported").ok();
    assert_eq!(scratch.contents("direct"), scratch.contents("exported"));
    assert_eq!(scratch.text("direct/b.mp4.frames/000004.txt").lines().count(), 2);
    let scores =
        scratch.run("eval --annotations exported/data.yaml --model shapes --device cpu --json").json();
    assert!(scores["images"] == 4 && scores["AP50"].as_f64() > Some(0.99), "{scores}");
}

#[test]
fn a_killed_run_resumes_to_the_same_lines_ids_and_video() {
    let scratch = with_clip(400);
    let flags = |name: &str| format!("in/b.mp4 --track --json -o {name} --resume {name}.jsonl");
    scratch.shapes(&flags("unbroken")).ok();
    scratch.kill_shapes(&flags("broken"));
    assert_eq!(scratch.visible("broken"), [""; 0]);
    scratch.run("export broken.jsonl --format csv").refused(&["unfinished"]);

    let printed = scratch.shapes(&flags("broken")).said("distinct objects").lines();
    assert!((1..400).contains(&printed.len()));
    assert_eq!(scratch.text("broken.jsonl"), scratch.text("unbroken.jsonl"));
    assert_eq!(scratch.contents("broken"), scratch.contents("unbroken"));
    assert_eq!(scratch.shapes(&flags("broken")).said("1 of 1 inputs are already").stdout, "");
    scratch.shapes(&(flags("broken") + " --every 2")).refused(&["every"]);
    let exported = scratch.run("export broken.jsonl --format coco").json();
    assert_eq!(exported, scratch.shapes("in/b.mp4 --track --format coco").json());
}
