//! `run --boxes`.

use serde_json::json;

use crate::support::command::Scratch;

#[test]
fn a_runs_own_boxes_give_its_masks_and_poses() {
    let (scratch, tasks) = (Scratch::with_scenes(6), "--json --task segment,keypoints");
    scratch.scene("09", "in/1/0.png");
    let direct = scratch.shapes(&format!("in {tasks}")).ok().lines();
    for (name, format) in [("boxes.jsonl", "json"), ("boxes.json", "coco")] {
        scratch.write(name, scratch.shapes(&format!("in --format {format} --batch 1 --conf 0")).ok().stdout);
        assert_eq!(scratch.shapes(&format!("in {tasks} --boxes {name}")).ok().lines(), direct, "{name}");
        assert_eq!(scratch.shapes(&format!("in/1/0.png {tasks} --boxes {name}")).ok().lines(), direct[2..3]);
    }
}

#[test]
fn boxes_that_do_not_fit_are_reported() {
    let scratch = Scratch::new();
    ["a", "b", "c", "empty"].iter().for_each(|name| _ = scratch.scene("01", format!("in/{name}.png")));
    let object = |category| json!({ "image_id": "a", "category_id": category, "segmentation": [[3, 45, 40, 45, 29, 8]] });
    let boxes = json!({
        "images": [
            { "id": "a", "file_name": "C:\\set\\a.png" },
            { "id": "b", "file_name": "b.png", "width": 256, "height": 192 },
            { "id": "e", "file_name": "empty.png" },
        ],
        "categories": [{ "id": 2, "name": "wedge" }, { "id": 1, "name": "dog" }],
        "annotations": [object(2), object(1)],
    });
    scratch.write("boxes.json", boxes.to_string());
    let run = |map: &str| scratch.shapes(&format!("in --json --task keypoints --boxes boxes.json {map}"));
    run("").refused(&["\"wedge\", \"dog\"", "--map"]);
    let ran = run("--map wedge=triangle");
    let [a, b, c, empty] = &ran.lines()[..] else { panic!("{}", ran.stderr) };
    assert!(!ran.succeeded && ran.stderr.contains("left out the boxes of \"dog\""));
    assert_eq!(
        (&a["detections"][0]["box"], &empty["detections"]),
        (&json!([3.0, 8.0, 40.0, 45.0]), &json!([]))
    );
    assert!(a["detections"][0]["keypoints"].is_array() && a["detections"][1].is_null());
    assert!(
        b["error"].as_str().unwrap().contains("annotated as 256×192")
            && c["error"] == "it is not in boxes.json"
    );
}

#[test]
fn a_subfolders_picture_does_not_get_the_boxes_of_a_namesake_above() {
    let scratch = Scratch::new();
    scratch.scene("01", "in/a.png");
    scratch.scene("09", "in/sub/a.png");
    scratch.write("boxes.json", scratch.shapes("in --format coco").ok().stdout);
    let prompted = |input: &str| {
        scratch.shapes(&format!("{input} --json --task segment --batch 1 --boxes boxes.json")).ok().lines()
    };
    let all = prompted("in");
    assert_ne!(all[0]["detections"], all[1]["detections"]);
    assert_eq!([prompted("in/a.png"), prompted("in/sub")].concat(), all);
}
