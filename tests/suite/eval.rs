//! `eval` on the shapes scenes. `tools/check_coco.py` compares its figures with pycocotools'.

use approx::assert_abs_diff_eq;
use pix2seq_wgpu::{ModelFile, Task};
use serde_json::{Value, json};

use crate::support::command::Scratch;
use crate::support::{On, fixture, json_fixture, scene};

fn scenes(edit: impl FnOnce(&mut Value)) -> Scratch {
    let (scratch, mut truth) = (Scratch::new(), json_fixture("shapes/truth.json"));
    edit(&mut truth);
    scratch.copy_folder("shapes/scenes", "scenes");
    scratch.write("truth.json", format!("\u{feff}{truth:#}").replace('\n', "\r\n"));
    scratch
}

fn for_each(truth: &mut Value, list: &str, edit: impl FnMut(&mut Value)) {
    truth[list].as_array_mut().unwrap().iter_mut().for_each(edit);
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
    let poses = score(&scratch, "--task keypoints");
    assert!(poses["AR"] == 1.0 && poses["AP"].as_f64().unwrap() >= 0.99);
    assert_eq!(score(&scratch, "--task keypoints --conf 0.5")["AP"], poses["AP"]);
}

#[test]
fn every_form_of_results_scores_as_the_model_does() {
    let scratch = scenes(|truth| {
        for_each(truth, "images", |image| image["id"] = json!(format!("scene-{}", image["id"])));
        for_each(truth, "annotations", |object| {
            object["image_id"] = json!(format!("scene-{}", object["image_id"]))
        });
        for_each(truth, "categories", |class| {
            class["name"] = json!(format!(" {} ", class["name"].as_str().unwrap().to_uppercase()))
        });
    });
    for task in ["detect", "segment", "keypoints"] {
        let figures = score(&scratch, &format!("--greedy --task {task} --save-results list"));
        assert!(figures["AP"].as_f64().unwrap() > 0.85 && scratch.text("list").contains("\"scene-1\""));
        for format in ["json", "coco"] {
            scratch.write(
                format,
                scratch
                    .shapes(&format!("scenes --greedy --conf 0 --task {task} --format {format}"))
                    .ok()
                    .stdout,
            );
        }
        for results in ["list", "json", "coco"] {
            let ran = scratch
                .run(&format!("eval --annotations truth.json --results {results} --task {task} --json"));
            assert_eq!(
                (ran.stderr.clone(), ran.json()),
                (String::new(), figures.clone()),
                "{task}, {results}"
            );
        }
    }
}

#[test]
fn a_box_may_be_only_a_polygon_and_errors_name_their_field() {
    let scratch = scenes(|truth| {
        for_each(truth, "annotations", |object| {
            let [x, y, width, height] = [0, 1, 2, 3].map(|place| object["bbox"][place].as_f64().unwrap());
            (object["bbox"], object["area"], object["keypoints"]) = (json!([]), json!(""), json!("none"));
            object["segmentation"] = json!([[x, y, x + width, y, x, y + height]]);
        });
    });
    assert_abs_diff_eq!(score(&scratch, "--greedy")["AP"].as_f64().unwrap(), 0.949, epsilon = 0.015);
    for (list, field, value, words) in [
        ("annotations", "bbox", json!([1, 2, "x", 4]), "annotations[2].bbox should be four numbers"),
        ("annotations", "image_id", Value::Null, "annotations[2].image_id"),
        ("images", "id", json!(1), "images[2].id"),
    ] {
        let scratch = scenes(|truth| truth[list][2][field] = value);
        scratch
            .run("eval --images scenes --annotations truth.json -m shapes")
            .refused(&["truth.json", words]);
    }
}

#[test]
fn categories_that_share_a_class_are_scored_as_one() {
    let scratch = scenes(|truth| {
        truth["categories"]
            .as_array_mut()
            .unwrap()
            .extend([json!({ "id": 0, "name": "Circle" }), json!({ "id": 9, "name": "Wedge" })]);
        for_each(truth, "annotations", |object| {
            if object["category_id"] == 1 && object["id"].as_u64().unwrap() % 2 == 0 {
                object["category_id"] = json!(9);
            }
        });
    });
    let figures = score(&scratch, "--greedy --map wedge=triangle");
    assert_eq!(figures["AP"], score(&scenes(|_| {}), "--greedy")["AP"]);
    assert!(figures["per_class"]["triangle + Wedge"].is_number());
}

#[test]
fn categories_without_names_are_matched_by_id() {
    let scratch = scenes(|truth| for_each(truth, "categories", |class| class["name"] = Value::Null));
    let ran =
        scratch.run("eval --images scenes --annotations truth.json -m shapes --device cpu --json --greedy");
    assert_abs_diff_eq!(ran.said("\"1 = triangle\"").json()["AP"].as_f64().unwrap(), 0.949, epsilon = 0.015);
}

#[test]
fn the_best_threshold_and_the_worst_pictures() {
    let scratch = Scratch::new();
    scratch.copy_folder("cases/annotation-ids", ".");
    let score = |found: &[(u32, [u32; 4], f64)]| {
        let entry = |(class, bbox, score): &(_, _, _)| json!({ "image_id": 1, "category_id": class, "bbox": bbox, "score": score });
        scratch.write("found.json", Value::from_iter(found.iter().map(entry)).to_string());
        scratch
            .run("eval --annotations unique.json --results found.json --images images -o out --json")
            .json()
    };
    let (triangle, circle, square) = ([6, 10, 37, 35], [54, 48, 37, 37], [88, 6, 33, 33]);
    let found =
        [(1, triangle, 0.9), (1, square, 0.8), (1, circle, 0.75), (2, circle, 0.72), (2, square, 0.68)];
    assert_eq!(
        score(&found)["best_f1"],
        json!({ "confidence": 0.7, "precision": 0.5, "recall": 2.0 / 3.0, "f1": 4.0 / 7.0 })
    );
    let drawn = pix2seq_wgpu::picture::open(scratch.path("out/worst/01-a.png")).unwrap();
    // Two pictures of 128×96 side by side, over their captions.
    assert_eq!([drawn.width(), drawn.height()], [256, 114]);
    assert_eq!(score(&[(1, triangle, 0.9), (2, circle, 0.9), (3, square, 0.9)])["best_f1"]["f1"], 1.0);
    assert!(scratch.visible("out").is_empty());
}

#[test]
fn the_library_scores_entries_that_it_is_given() {
    use pix2seq_wgpu::eval::{Annotations, Results, result};

    let annotations = Annotations::open(&fixture("shapes/truth.json"), Task::Detect).unwrap();
    let (model, mut results) = (On::Cpu.model(ModelFile::shapes()), Results::default());
    for (id, name, _) in annotations.images().take(3) {
        let found = model.detect(&scene(name)).unwrap();
        found.iter().for_each(|found| results.push(&result(id, found, Task::Detect).unwrap()).unwrap());
    }
    assert!(annotations.score(results, 3).unwrap().figures[0].1 > 0.85);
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
    scratch
        .run("eval --annotations truth.json --results found.json")
        .refused(&["04.png", "not in the results"]);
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
    results(json!([{ "image_id": 1, "category_id": 7, "bbox": [0, 0, 1, 1], "score": 1 }]), "detect")
        .refused(&["category ids", "7"]);
    scratch.scene("02", "other/02.png");
    scratch.run("eval --images other --annotations truth.json -m shapes").refused(&["01.png", "--images"]);
    scratch
        .run("eval --images scenes --annotations truth.json -m shapes --save-results truth.json")
        .refused(&["overwrite"]);
}

#[test]
fn a_list_that_covers_only_some_pictures_is_remarked_on() {
    let scratch = scenes(|_| {});
    let notes = |limit: &str| {
        score(&scratch, &format!("--save-results found.json {limit}"));
        scratch.run("eval --annotations truth.json --results found.json").ok().stderr
    };
    assert!(notes("--limit 5").contains("pictures with annotations have no result"));
    assert!(!notes("").contains("have no result"));
}

#[test]
fn many_pictures_of_one_name_are_matched_in_linear_time() {
    const COUNT: usize = 40_000;
    let (scratch, name) = (Scratch::new(), |id| format!("case{id}/image.png"));
    let truth = json!({
        "images": Value::from_iter((0..2 * COUNT).map(|id| json!({ "id": id, "file_name": name(id) }))),
        "categories": [{ "id": 1, "name": "triangle" }],
        "annotations": [{ "image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 9] }],
    });
    scratch.write("truth.json", truth.to_string());
    let line =
        |id| format!("{}\n", json!({ "image": name(id), "width": 99, "height": 99, "detections": [] }));
    scratch.write("found.jsonl", String::from_iter((0..COUNT).map(line)));
    let start = std::time::Instant::now();
    scratch.run(&format!("eval --annotations truth.json --results found.jsonl --limit {COUNT}")).ok();
    // It takes under a second. Comparing each name with each picture takes over a minute.
    assert!(start.elapsed().as_secs() < 20);
}
