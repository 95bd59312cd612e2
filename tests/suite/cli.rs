//! The command line: inputs, flags, devices and exits.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::command::{Scratch, finish};

fn images(lines: &[Value]) -> Vec<String> {
    lines.iter().map(|line| line["image"].as_str().unwrap().replace('\\', "/")).collect()
}

#[test]
fn json_has_the_documented_shape() {
    let scratch = Scratch::new();
    scratch.scene("01", "a.png");
    let ran = scratch.shapes("a.png --json --tokens --greedy --max-objects 1").ok();
    assert!(ran.stderr.contains("CPU") && ran.stderr.contains("only triangles, circles and squares"));
    let mut line = ran.json();
    let probabilities = line["probabilities"].take();
    assert_eq!(
        (probabilities.as_array().unwrap().len(), &probabilities[4]),
        (5, &line["detections"][0]["score"])
    );
    assert!(line["detections"][0]["score"].take().as_f64().unwrap() > 0.999);
    assert!((1..=5).contains(&line["passes"].take().as_u64().unwrap()));
    let detection = json!({ "box": [3.024, 8.063, 40.315, 45.354], "class_id": 1, "label": "triangle", "score": null, "index": 0 });
    assert_eq!(
        line,
        json!({ "image": "a.png", "width": 128, "height": 96, "detections": [detection], "tokens": [136, 131, 173, 168, 101], "passes": null, "probabilities": null })
    );

    let line =
        scratch.shapes("a.png --json --task segment,keypoints,caption --box 3,8,40,45,Triangle").json();
    let found = &line["detections"][0];
    assert_eq!(
        (&line["caption"], &found["mask"]["size"], &found["keypoints"][0]["name"]),
        (&json!("a blue triangle"), &json!([96, 128]), &json!("apex"))
    );
    assert!(found["mask"]["counts"].is_string() && found["keypoints_score"].is_number());
}

#[test]
fn folders_are_walked_in_order_and_bad_pictures_are_reported() {
    let scratch = Scratch::new();
    for name in ["in/b/[ü] 写真.PNG", "in/a/no-extension", "in/a/really-a-png.jpg", "in/z.png"] {
        scratch.scene("01", name);
    }
    scratch.write("in/cut.png", &scratch.read("in/z.png")[..200]);
    scratch.write("in/phone.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic");
    for name in ["in/notes.txt", "in/._z.png", "in/.DS_Store"] {
        scratch.write(name, "BMW service notes, and not a picture");
    }
    ["in/.thumbnails/1.png", "in/.tmp1.partial"].iter().for_each(|name| _ = scratch.scene("01", name));
    let ran = scratch.shapes("in missing.png --json");
    let expected = [
        "in/a/no-extension",
        "in/a/really-a-png.jpg",
        "in/b/[ü] 写真.PNG",
        "in/cut.png",
        "in/phone.HEIC",
        "in/z.png",
        "missing.png",
    ];
    assert_eq!(images(&ran.lines()), expected);
    let failed: Vec<_> = ran.lines().iter().map(|line| line["error"].is_string()).collect();
    assert_eq!(failed, [false, false, false, true, true, false, true]);
    assert!(!ran.succeeded && ran.stderr.contains("3 of 7 pictures failed") && !ran.stderr.contains('\r'));

    let shards = ["1/2", "2/2"]
        .map(|shard| images(&scratch.shapes(&format!("in missing.png --json --shard {shard}")).lines()));
    assert_eq!(
        shards,
        [
            vec![expected[0], expected[2], expected[4], expected[6]],
            vec![expected[1], expected[3], expected[5]]
        ]
    );
}

#[test]
fn tokens_lead_back_to_each_detection() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    let line = scratch.shapes("a.png --json --tokens --greedy --task segment").json();
    for found in line["detections"].as_array().unwrap() {
        let class = 5 * found["index"].as_u64().unwrap() as usize + 4;
        assert_eq!(line["tokens"][class], 100 + found["class_id"].as_u64().unwrap());
        assert_eq!(line["probabilities"][class], found["score"]);
    }
    let lengths = ["tokens", "probabilities"].map(|key| line["sequences"][2][key].as_array().unwrap().len());
    assert_eq!(lengths[0], lengths[1]);
}

#[test]
fn formats_that_cannot_be_read_are_reported_in_a_folder() {
    let scratch = Scratch::with_scenes(1);
    scratch.write("in/a.tga", [0; 40]);
    scratch.write("in/b", b"qoif\0\0\0\x01\0\0\0\x01\x03\0");
    scratch.write("in/c.txt", "P3 is the third parking level");
    let ran = scratch.shapes("in --json");
    assert_eq!(images(&ran.lines()), ["in/0/0.png", "in/a.tga", "in/b"]);
    assert!(!ran.succeeded && ran.stderr.contains("2 of 3 pictures failed"));
}

#[cfg(unix)]
#[test]
fn folders_that_link_to_each_other_are_visited_once() {
    let scratch = Scratch::new();
    (0..5).for_each(|folder| _ = scratch.scene("01", format!("in/{folder}/z.png")));
    for (from, to) in (0..25).map(|pair| (pair / 5, pair % 5)) {
        std::os::unix::fs::symlink(format!("../{to}"), scratch.path(format!("in/{from}/to{to}"))).unwrap();
    }
    assert_eq!(
        images(&scratch.shapes("in --json").ok().lines()),
        [0, 1, 2, 3, 4].map(|name| format!("in/{name}/z.png"))
    );
    assert_eq!(scratch.shapes("in/2 --json").ok().lines().len(), 5);
}

#[test]
fn a_folder_that_vanishes_during_a_run_is_reported() {
    let scratch = Scratch::with_scenes(600);
    scratch.scene("01", "in/z/last.png");
    // Its output is more than a pipe holds, so the run cannot reach the last folder until that is read.
    let mut child = scratch.start_shapes("in --json --tokens --conf 0");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    std::fs::remove_dir_all(scratch.path("in/z")).unwrap();
    let last: Value = serde_json::from_str(&lines.last().unwrap()).unwrap();
    assert!(last["image"].as_str().unwrap().ends_with("last.png") && last["error"].is_string());
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_closed_pipe_abandons_no_file() {
    let (scratch, (reader, writer)) = (Scratch::with_scenes(60), std::io::pipe().unwrap());
    drop(reader);
    finish(scratch.command("run in -m shapes --device cpu -o out --resume all.jsonl").stdout(writer)).ok();
    assert_eq!((scratch.visible("out").len(), scratch.text("all.jsonl").lines().count()), (60, 60));
}

#[test]
fn stdin_is_answered_line_by_line() {
    let scratch = Scratch::new();
    scratch.scene("03", "a b.png");
    let mut command = scratch.command("run - -m shapes --device cpu --json --batch 4");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for (line, key) in
        [("\u{feff}a b.png\r\n", "detections"), ("\nmissing\n", "error"), ("a b.png\n", "detections")]
    {
        input.write_all(line.as_bytes()).unwrap();
        assert!(!serde_json::from_str::<Value>(&output.next().unwrap().unwrap()).unwrap()[key].is_null());
    }
    drop(input);
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    for arguments in [
        format!("run -m shapes --json {}", "a.png ".repeat(50)),
        "models".to_owned(),
        "completions bash".to_owned(),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(!finish(scratch.command(&arguments).stdout(writer)).ok().stderr.contains("error"));
    }
}

#[test]
fn a_closed_pipe_ends_a_stream_that_is_still_open() {
    let (scratch, (reader, writer)) = (Scratch::new(), std::io::pipe().unwrap());
    scratch.scene("03", "a.png");
    drop(reader);
    let mut child = scratch
        .command("run - -m shapes --device cpu")
        .stdin(Stdio::piped())
        .stdout(writer)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"a.png\n").unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn bad_flags_get_one_line() {
    let scratch = Scratch::new();
    scratch.scene("01", "a.png");
    std::fs::create_dir(scratch.path("empty")).unwrap();
    let cases = [
        ("a.png --conf 2", "conf"),
        ("a.png --conf nan", "conf"),
        ("a.png --top-p -1", "top-p"),
        ("a.png --temperature inf", "temperature"),
        ("a.png --max-objects 10", "from 1 to 9"),
        ("a.png --max-objects 0", "from 1 to 9"),
        ("a.png --batch 0", "batch"),
        ("a.png --window 0", "from 1 to 32"),
        ("a.png --window 33", "from 1 to 32"),
        ("a.png --greedy --top-k 3", "--top-k"),
        ("a.png --precision f64", "f64"),
        ("a.png --tokens", "--json"),
        ("a.png --format yolo", "-o"),
        ("a.png --crops", "--output"),
        ("a.png --shard 0/2", "K/N"),
        ("a.png --classes cirle", "did you mean \"circle\""),
        ("a.png --classes 900", "no class 900"),
        ("a.png --task segment --box 1,2,3", "four numbers"),
        ("a.png --task segment --box 9,9,3,3,circle", "x0 < x1"),
        ("a.png --task segment --box 200,9,300,30,circle", "outside this 128×96 picture"),
        ("a.png --box 1,1,3,3,circle", "segment"),
        ("a.png --task keypoints --box 1,1,3,3,circle", "only class 1"),
        ("a.png --task caption --classes circle", "classes"),
        ("a.png --resume r.jsonl --format coco", "export"),
        ("a.png --map a=b", "--boxes"),
        ("a.png --map a", "Pedestrian=person"),
        ("a.png --boxes b.json", "--task"),
        ("a.png --root empty", "not all within"),
        ("a.png -o out --format yolo --task segment,keypoints", "not both"),
        ("a.png -", "stdin"),
        ("empty", "no pictures in empty"),
    ];
    for (arguments, word) in cases {
        assert!(scratch.shapes(arguments).refused(&[word]).stderr.lines().count() <= 2, "{arguments}");
    }
    for flag in [
        "--greedy",
        "--top-p 0.5",
        "--max-objects 3",
        "--json --tokens",
        "--stop-early",
        "--batch 2",
        "--seed 1",
        "--window 4",
    ] {
        scratch.run(&format!("run a.png -m detr-resnet-50 {flag}")).refused(&["does not apply to DETR"]);
    }
}

#[test]
fn a_window_saves_passes_and_changes_no_token() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    let [one, eight] = [1, 8].map(|window| {
        scratch.shapes(&format!("a.png --json --tokens --precision f32 --window {window}")).json()
    });
    assert_eq!((&one["tokens"], &one["passes"]), (&eight["tokens"], &json!(40)));
    assert!(eight["passes"].as_u64().unwrap() < 40);
    assert!(scratch.shapes("a.png --json").json()["passes"].is_null());
}

#[test]
fn fast_paths_can_be_turned_off() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    let run = |arguments, setting| finish(scratch.command(arguments).env("PIX2SEQ_FAST_PATHS", setting));
    let profile = run("bench -m shapes --device gpu --runs 1 --profile", "off").ok().stdout;
    assert!(profile.contains("matmul") && !profile.contains("cooperative"));
    run("run a.png -m shapes", "no").refused(&["PIX2SEQ_FAST_PATHS"]);
}

#[test]
fn classes_filter_by_name_or_id() {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    let line = scratch.shapes("a.png --json --classes Square,1").json();
    let mut labels: Vec<_> =
        line["detections"].as_array().unwrap().iter().map(|found| found["label"].as_str().unwrap()).collect();
    labels.sort_unstable();
    assert_eq!(labels, ["square", "triangle"]);
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_driver_auto_uses_the_cpu_and_gpu_refuses() {
    let scratch = Scratch::new();
    scratch.scene("01", "a.png");
    let run = |arguments| {
        finish(scratch.command(arguments).env("VK_DRIVER_FILES", "none").env("VK_ICD_FILENAMES", "none"))
    };
    assert!(run("run a.png -m shapes").ok().stderr.contains("on CPU"));
    run("run a.png -m shapes --device gpu").refused(&["no GPU adapter", "Install"]);
    assert!(run("doctor").ok().stdout.contains("mesa-vulkan-drivers"));
}

#[test]
fn tuning_is_cached_and_leaves_the_answers_right() {
    let scratch = Scratch::new();
    let sites = scratch.run("tune -m shapes --device gpu --json").json()["sites"].take();
    let name = scratch.files("cache").into_iter().find(|name| name.ends_with(".json")).unwrap();
    let mut saved: Value = serde_json::from_slice(&scratch.read(&format!("cache/{name}"))).unwrap();
    assert_eq!(saved["winners"].as_object().unwrap().len(), sites.as_array().unwrap().len());
    scratch.scene("03", "a.png");
    assert_eq!(
        scratch.run("run a.png -m shapes --device gpu --json").json()["detections"].as_array().unwrap().len(),
        3
    );

    saved["winners"].as_object_mut().unwrap().values_mut().for_each(|winner| *winner = json!("matrix_step"));
    scratch.write(format!("cache/{name}"), saved.to_string());
    assert_eq!(scratch.run("bench -m shapes --device gpu --runs 0 --json").json()["dispatches_per_pass"], 40);
}

#[test]
fn bench_works_offline_and_says_so() {
    let ran = Scratch::new().run("bench --device cpu --runs 1 --json");
    assert!(ran.stderr.contains("generated weights"));
    let figures = ran.json();
    assert_eq!((&figures["weights"], &figures["tokens"]), (&json!("generated"), &json!(500)));
    for key in [
        "window",
        "tokens_per_pass",
        "encode_ms",
        "decode_ms",
        "total_ms",
        "dispatches_per_token",
        "waits_per_image",
        "gpu_bytes",
    ] {
        assert!(figures[key].is_number(), "{key}");
    }
}
