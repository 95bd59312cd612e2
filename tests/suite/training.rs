//! `train`, as a command and as a call.

use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::process::Stdio;

use pix2seq_wgpu::train::{Event, Settings, Summary, train};
use pix2seq_wgpu::{Device, ModelFile};
use serde_json::{Value, json};

use crate::support::command::Scratch;
use crate::support::{device, json_fixture, saved};

const TRAIN: &str = "train -m shapes --device cpu --images in --annotations truth.json -o mine.safetensors";

/// The 24 scenes in `in`, with `truth.json` after `change`.
fn dataset(change: impl FnOnce(&mut Value)) -> Scratch {
    let (scratch, mut truth) = (Scratch::new(), json_fixture("shapes/truth.json"));
    change(&mut truth);
    scratch.copy_folder("shapes/scenes", "in");
    scratch.write("truth.json", truth.to_string());
    scratch
}

fn settings(scratch: &Scratch, output: &str, steps: usize) -> Settings {
    let mut settings = Settings::new("shapes", scratch.path("truth.json"), scratch.path(output));
    (settings.images, settings.steps, settings.batch) = (Some(scratch.path("in")), Some(steps), 3);
    settings
}

fn to_the_end(settings: &Settings, device: &Device) -> Summary {
    train(settings, device, |_| ControlFlow::Continue(())).unwrap()
}

/// The model, the log and the plot.
fn outputs(scratch: &Scratch, stem: &str) -> [Vec<u8>; 3] {
    ["safetensors", "training.csv", "training.svg"].map(|end| scratch.read(&format!("{stem}.{end}")))
}

#[test]
fn a_short_run_learns_new_names_and_gives_an_ordinary_model() {
    let scratch = dataset(|truth| {
        truth["categories"] =
            json!([{"id": 1, "name": "<wedge>"}, {"id": 2, "name": "disc"}, {"id": 3, "name": "Square"}]);
    });
    let ran = scratch.run(&format!("{TRAIN} --steps 100 --batch 8 --rate 3e-4 --validate truth.json"));
    ran.said(r#"new classes: "<wedge>", "disc""#).said(r#"the model knows: "Square""#).said("will flatter");
    assert_eq!(scratch.visible("").iter().filter(|name| name.starts_with("mine")).count(), 3);

    let log = scratch.text("mine.training.csv");
    let ap: Vec<f64> = log.lines().filter_map(|row| row.rsplit(',').next()?.parse().ok()).collect();
    let (first, last) = (ap[0], ap[ap.len() - 1]);
    assert!(log.lines().count() == 102 && last > 0.6 && last > first + 0.15, "{ap:?}");
    let scores = scratch
        .run("eval -m mine.safetensors --device cpu --images in --annotations truth.json --json")
        .json();
    assert!((scores["AP"].as_f64().unwrap() - last).abs() < 0.01, "{scores}");
    assert!(scratch.text("mine.training.svg").contains(&format!("(last: {}", &format!("{last:.4}")[..3])));

    let file = ModelFile::open(scratch.path("mine.safetensors")).unwrap();
    assert_eq!(
        saved(&file).manifest["labels"],
        json!([{"id": 3, "name": "Square"}, {"id": 4, "name": "<wedge>"}, {"id": 5, "name": "disc"}])
    );
    let lines = scratch.run("run in -m mine.safetensors --device cpu --conf 0 --json").ok().lines();
    let mut found = lines.iter().flat_map(|line| line["detections"].as_array().unwrap());
    assert!(found.all(|found| (3..=5).contains(&found["class_id"].as_u64().unwrap())));
    scratch
        .run("run in -m mine.safetensors --device cpu --task segment")
        .refused(&["not trained for the segment task"]);
}

#[test]
fn twenty_steps_on_the_gpu_follow_the_cpu() {
    // With so few pictures none is held back, which saves compiling the kernels of inference.
    let scratch = dataset(|truth| truth["images"].as_array_mut().unwrap().truncate(9));
    let [cpu, gpu] =
        [&Device::cpu(), device()].map(|device| to_the_end(&settings(&scratch, "mine", 20), device));
    let errors = cpu.losses.iter().zip(&gpu.losses).map(|(cpu, gpu)| (gpu / cpu - 1.0).abs());
    let worst = errors.fold(0.0, f32::max);
    println!("the losses differ by at most {worst:.1e}");
    assert!(gpu.losses.len() == 20 && gpu.ap.is_empty() && worst < 1e-3, "{cpu:?} {gpu:?}");
    assert!(cpu.losses[15..].iter().sum::<f32>() < cpu.losses[..5].iter().sum::<f32>(), "{cpu:?}");
}

#[test]
fn a_killed_run_ends_as_an_unbroken_one_on_any_number_of_threads() {
    let (scratch, command) = (dataset(|_| {}), format!("{TRAIN} --steps 60 --batch 4"));
    scratch.run(&command.replace("mine", "unbroken")).said("holding back 2 pictures");

    let mut child =
        scratch.command(&command).env("RAYON_NUM_THREADS", "3").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("step 12/60")));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(!scratch.path("mine.safetensors").exists());

    let state = scratch.read("mine.training.state");
    scratch.run(&format!("{command} --seed 1")).refused(&[
        "unfinished run",
        "differs in: --seed",
        "--overwrite",
    ]);
    scratch.write("mine.training.state", &state[..state.len() - 1]);
    scratch.run(&command).refused(&["mine.training.state is damaged"]);
    scratch.write("mine.training.state", state);
    scratch.run(&command).said("continuing after step");
    assert!(outputs(&scratch, "mine") == outputs(&scratch, "unbroken"));
    assert!(!scratch.path("mine.training.state").exists());
}

#[cfg(unix)]
#[test]
fn ctrl_c_saves_the_step_that_it_stops_after() {
    use std::os::unix::process::ExitStatusExt;

    let (scratch, command) = (dataset(|_| {}), format!("{TRAIN} --steps 200 --batch 2"));
    let mut child = scratch.command(&command).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("step ")));
    let signal = format!("kill -INT {}", child.id());
    crate::support::command::finish(std::process::Command::new("sh").args(["-c", &signal])).ok();
    let last = lines.last().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(2));
    let (step, _) = last.strip_prefix("stopped after step ").unwrap().split_once(';').unwrap();
    scratch.run(&command).said(&format!("continuing after step {step}"));
}

#[test]
fn the_callback_can_stop_a_run_at_any_point_and_the_next_call_continues() {
    let scratch = dataset(|_| {});
    let unbroken = to_the_end(&settings(&scratch, "unbroken.safetensors", 8), &Device::cpu());
    let stops: [fn(Event) -> bool; 4] = [
        |event| matches!(event, Event::Note(_)),
        |event| matches!(event, Event::Stepped { step: 2, .. }),
        |event| matches!(event, Event::Validating { .. }),
        |event| matches!(event, Event::Stepped { step: 8, .. }),
    ];
    let settings = settings(&scratch, "mine.safetensors", 8);
    for (stops, steps) in stops.into_iter().zip([0, 2, 3, 8]) {
        let progress =
            |event: Event| if stops(event) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let summary = train(&settings, &Device::cpu(), progress).unwrap();
        assert_eq!((summary.is_finished(), summary.losses.len()), (false, steps));
    }
    assert_eq!(to_the_end(&settings, &Device::cpu()).ap, unbroken.ap);
    assert!(outputs(&scratch, "mine") == outputs(&scratch, "unbroken"));
}

#[test]
fn one_output_has_one_run_at_a_time() {
    let scratch = dataset(|_| {});
    let second = |event: Event| {
        if matches!(event, Event::Started { .. }) {
            scratch.run(TRAIN).refused(&["another run is training mine.safetensors"]);
        }
        ControlFlow::Continue(())
    };
    assert!(train(&settings(&scratch, "mine.safetensors", 1), &Device::cpu(), second).unwrap().is_finished());
}

#[test]
fn annotations_that_would_teach_the_wrong_thing_are_refused() {
    let corners = dataset(|truth| {
        for object in truth["annotations"].as_array_mut().unwrap() {
            let [x, y, width, height] = [0, 1, 2, 3].map(|side| object["bbox"][side].as_f64().unwrap());
            object["bbox"] = json!([x, y, x + width, y + height]);
        }
    });
    corners.run(TRAIN).refused(&["run off their pictures", "x, y, width and height"]);
    let repeated = dataset(|truth| {
        let again = json!({"id": 99, "file_name": truth["images"][0]["file_name"]});
        truth["images"].as_array_mut().unwrap().push(again);
    });
    repeated.run(TRAIN).refused(&["is listed twice"]);
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state() {
    let scratch = dataset(|_| {});
    let stop = |event: Event| match event {
        Event::Stepped { step: 2, .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    train(&settings(&scratch, "mine.safetensors", 30), &Device::cpu(), stop).unwrap();
    let (state, command) = (scratch.read("mine.training.state"), format!("{TRAIN} --steps 30 --batch 3"));
    scratch.run(&format!("{command} --rate 1e30")).refused(&[
        "not finite after step 3",
        "--rate 1e29",
        "continues after step 2",
    ]);
    assert!(scratch.read("mine.training.state") == state && !scratch.path("mine.safetensors").exists());
    scratch.run(&command).said("continuing after step 2");
}

#[test]
fn a_damaged_picture_is_named_and_the_run_continues_once_it_is_mended() {
    let (scratch, command) = (
        dataset(|truth| truth["images"].as_array_mut().unwrap().truncate(9)),
        format!("{TRAIN} --steps 9 --batch 1"),
    );
    scratch.run(&command.replace("mine", "unbroken")).said("too few pictures to hold any back");
    let whole = scratch.read("in/05.png");
    scratch.write("in/05.png", &whole[..whole.len() / 2]);
    scratch.run(&command).refused(&["05.png"]);
    scratch.write("in/05.png", whole);
    scratch.run(&command).said("continuing after step");
    assert!(outputs(&scratch, "mine") == outputs(&scratch, "unbroken"));
}

#[test]
fn it_says_what_it_leaves_out() {
    let scratch = dataset(|truth| {
        let objects = truth["annotations"].as_array_mut().unwrap();
        objects.retain(|object| object["image_id"].as_u64().unwrap() > 3);
        objects
            .extend((0..11).map(|at| json!({"image_id": 1, "category_id": 1, "bbox": [10 * at, 5, 9, 9]})));
        objects.push(json!({"image_id": 2, "category_id": 1, "bbox": [0, 0, 50, 50], "iscrowd": 1}));
        objects.push(json!({"image_id": 4, "category_id": 1, "bbox": [900, 0, 50, 50]}));
        objects.push(json!({"image_id": 4, "category_id": 1, "bbox": [-20, 0, 50, 50]}));
        truth["categories"].as_array_mut().unwrap().push(json!({"id": 0, "name": "things"}));
    });
    let ran = scratch.run(&format!("{TRAIN} --steps 1 --batch 2 --validate truth.json"));
    ran.said(
        "left out 1 crowd, and 1 object with no area inside the picture, and 1 picture with no other object",
    )
    .said("cut 1 overrunning object")
    .said("training on 23 pictures")
    .said("the 2 with none teach")
    .said("holds 8 objects, which leaves out 3 in 1 picture")
    .said(r#"no object to learn from: "things""#);
}

#[test]
fn a_yolo_dataset_trains_on_train_and_validates_on_val() {
    let scratch = Scratch::new();
    for (scene, split) in [("01", "train"), ("02", "train"), ("03", "train"), ("04", "val")] {
        scratch.scene(scene, format!("set/images/{split}/{scene}.png"));
        scratch.write(format!("set/labels/{split}/{scene}.txt"), "1 0.5 0.5 0.2 0.3\r\n");
    }
    let command =
        "train -m shapes --device cpu --annotations set/data.yaml -o mine.safetensors --steps 1 --batch 2";
    scratch.write("set/data.yaml", "train: images/train\nval: images/val\nnames: [nut, 4]\n");
    scratch.run(command).said("training on 3 pictures").said("step 1/1").said(r#"new classes: "nut", "4""#);
    let label = "set/labels/train/01.txt --overwrite";
    scratch.run(&command.replace("mine.safetensors", label)).refused(&["one of the inputs"]);
    scratch.write("set/labels/train/gone.txt", "0 0.5 0.5 0.1 0.1");
    scratch.run(command).said("left out 1 of `train`'s label files");
    scratch.write("set/data.yaml", "train: images\nval: images\nnames: [nut, bolt]\n");
    scratch.run(command).said("training on 4 pictures").said("too few pictures to hold any back");
    scratch.write("set/data.yaml", "val: images\nnames: [nut, bolt]\n");
    scratch.run(command).refused(&["`train` should name the pictures"]);
}

#[test]
fn what_cannot_work_is_refused_before_the_first_step() {
    let scratch = dataset(|_| {});
    let refuses = |command: &str, words: &[&str]| {
        assert!(!scratch.run(command).refused(words).stderr.contains("step 0"))
    };
    for (flag, words) in [
        ("--steps 0", "--steps must"),
        ("--batch 0", "--batch must"),
        ("--rate -1", "--rate must"),
        ("--rate nan", "--rate must"),
    ] {
        refuses(&format!("{TRAIN} {flag}"), &[words]);
    }
    refuses(&TRAIN.replace("--images in", ""), &["--images"]);
    refuses(
        &format!("{} --overwrite", TRAIN.replace("mine.safetensors", "truth.json")),
        &["one of the inputs"],
    );
    refuses(&TRAIN.replace("mine.safetensors", "in"), &["is a folder"]);
    refuses(&TRAIN.replace("mine.safetensors", "new/"), &["is not a file"]);
    refuses(&TRAIN.replace("truth.json", "in"), &["name COCO's JSON file"]);
    scratch.write("detr", std::fs::read(crate::support::fixture("format-1/detr.safetensors")).unwrap());
    refuses(&TRAIN.replace("shapes", "detr"), &["DETR"]);
    for name in ["mine.training.state", "mine.training.svg", "mine.training.csv", "mine.safetensors"] {
        scratch.write(name, "the user's");
        refuses(TRAIN, &[name, "--overwrite"]);
        assert_eq!(scratch.text(name), "the user's");
    }
    // That comes before a download, too.
    refuses(&TRAIN.replace("shapes", "resnet-640"), &["kept mine.safetensors"]);
    scratch.run(&format!("{TRAIN} --steps 1 --batch 1 --overwrite")).ok();
    refuses(&format!("{} --overwrite", TRAIN.replace("shapes", "mine.safetensors")), &["one of the inputs"]);
}
