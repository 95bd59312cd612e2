//! `eval` on the shapes scenes. `tools/check_coco.py` compares its figures with pycocotools'.

use approx::assert_abs_diff_eq;
use serde_json::{Value, json};

use crate::support::command::Scratch;
use crate::support::json_fixture;

fn scenes(edit: impl FnOnce(&mut Value)) -> Scratch {
    let (scratch, mut truth) = (Scratch::new(), json_fixture("shapes/truth.json"));
    edit(&mut truth);
    scratch.copy_folder("shapes/scenes", "scenes");
    scratch.write("truth.json", format!("\u{feff}{truth:#}").replace('\n', "\r\n"));
    scratch
}

fn score(scratch: &Scratch, arguments: &str) -> Value {
    scratch
        .run(&format!(
            "eval --images scenes --annotations truth.json -m shapes --device cpu --json {arguments}"
        ))
        .json()
}

#[test]
fn box_ap_is_that_of_googles_code() {
    let scratch = scenes(|_| {});
    let figures = score(&scratch, "--greedy --save-results results.json");
    assert_abs_diff_eq!(figures["AP"].as_f64().unwrap(), 0.949, epsilon = 0.015);
    assert_eq!(
        [figures["stats"].as_array().unwrap().len(), figures["per_class"].as_object().unwrap().len()],
        [12, 3]
    );
    assert_eq!(scratch.run("eval --annotations truth.json --results results.json --json").json(), figures);
    assert_eq!(score(&scratch, "--greedy --stop-early")["AP"], figures["AP"]);
    let first = score(&scratch, "--greedy --limit 3");
    assert!(first["images"] == 3 && first["AP"].as_f64().unwrap() > 0.85);
}

#[test]
fn masks_and_poses_score_well() {
    let scratch = scenes(|_| {});
    assert!(score(&scratch, "--task segment")["AP"].as_f64().unwrap() >= 0.90);
    assert_eq!(score(&scratch, "--task keypoints")["AR"], 1.0);
    assert!(score(&scratch, "--task keypoints --conf 0.5")["AP"].as_f64().unwrap() >= 0.90);
}

#[test]
fn categories_are_matched_by_name() {
    let renumber = |id: &mut Value| *id = json!(3 - id.as_u64().unwrap());
    let scratch = scenes(|truth| {
        truth["categories"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|category| renumber(&mut category["id"]));
        truth["annotations"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|object| renumber(&mut object["category_id"]));
    });
    assert_abs_diff_eq!(score(&scratch, "--greedy")["AP"].as_f64().unwrap(), 0.949, epsilon = 0.015);
}

#[test]
fn annotations_as_labelling_tools_write_them() {
    let scratch = scenes(|truth| {
        (truth["info"], truth["images"][0]["license"]) = (json!({ "year": "2024" }), json!(""));
        let objects = truth["annotations"].as_array_mut().unwrap();
        objects.sort_by_key(|object| object["category_id"] == 1);
        objects.iter_mut().for_each(|object| object["segmentation"] = json!([]));
        (objects[0]["keypoints"], objects[0]["num_keypoints"]) = (json!([]), json!(0));
    });
    assert!(score(&scratch, "--task keypoints --conf 0.5")["AP"].as_f64().unwrap() >= 0.90);
    scratch
        .run("eval --images scenes --annotations truth.json --task segment")
        .refused(&["no annotation has a segmentation"]);
}

#[test]
fn the_coco_output_is_scored_by_file_name() {
    let scratch = scenes(|_| {});
    scratch.write(
        "found.json",
        scratch
            .shapes("scenes/03.png scenes/02.png scenes/01.png --greedy --conf 0 --format coco")
            .ok()
            .stdout,
    );
    assert_eq!(
        scratch.run("eval --annotations truth.json --results found.json --limit 3 --json").json(),
        score(&scratch, "--greedy --limit 3")
    );
}

#[test]
fn mismatched_files_are_refused() {
    let scratch = scenes(|_| {});
    let results = |entries: Value, task: &str| {
        scratch.write("results.json", entries.to_string());
        scratch.run(&format!("eval --annotations truth.json --results results.json --json --task {task}"))
    };
    assert_eq!(results(json!([]), "detect").json()["AP"], 0.0);
    results(json!([{ "image_id": 99, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1 }]), "detect")
        .refused(&["image id 99"]);
    results(json!([{ "image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1 }]), "keypoints")
        .refused(&["no keypoints"]);
    scratch.run("eval --images . --annotations truth.json -m shapes").refused(&["01.png", "--images"]);
    scratch
        .run("eval --images scenes --annotations truth.json -m shapes --save-results truth.json")
        .refused(&["overwrite"]);
}
