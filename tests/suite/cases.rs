//! The inputs in `fixtures/cases`. Each has the same picture, on which the model's AP is 0.933.

use approx::assert_abs_diff_eq;
use pix2seq_wgpu::picture::Picture;

use crate::support::command::{Ran, Scratch};

const MODEL: &str = "--images images -m shapes --device cpu";

fn case(name: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_folder(&format!("cases/{name}"), ".");
    scratch
}

fn eval(scratch: &Scratch, annotations: &str, arguments: &str) -> Ran {
    scratch.run(&format!("eval --json --annotations {annotations}.json {arguments}"))
}

#[track_caller]
fn assert_right(ran: Ran) {
    assert!(!ran.stderr.contains("hotcoco"), "{}", ran.stderr);
    assert_abs_diff_eq!(ran.json()["AP"].as_f64().unwrap(), 0.933, epsilon = 0.001);
}

#[test]
fn annotation_ids_may_be_repeated_or_absent() {
    let scratch = case("annotation-ids");
    ["unique", "repeated", "absent"].iter().for_each(|name| assert_right(eval(&scratch, name, MODEL)));
}

#[test]
fn sizes_that_disagree_with_the_upright_picture_are_refused() {
    let (scratch, words) = (case("exif-annotated-size"), ["a.png", "128×96 upright", "as 96×128", "EXIF"]);
    assert_right(eval(&scratch, "upright", &format!("{MODEL} --task segment")));
    eval(&scratch, "swapped", &format!("{MODEL} --task segment")).refused(&words);
    eval(&scratch, "stored", "--results found.json").refused(&words);
}

#[test]
fn file_names_may_have_other_folders() {
    let scratch = case("label-studio-paths");
    scratch.write("backslash.json", scratch.text("prefix.json").replace("images/", r"images\\"));
    assert_right(eval(&scratch, "backslash", "--images . -m shapes --device cpu"));
    for name in ["prefix", "backslash", "upload"] {
        [MODEL, "--results found.json"]
            .iter()
            .for_each(|arguments| assert_right(eval(&scratch, name, arguments)));
    }
    scratch.write("images/other/a.png", scratch.read("images/a.png"));
    eval(&scratch, "upload", MODEL).refused(&["could be images/a.png or images/other/a.png"]);
    assert_right(eval(&scratch, "prefix", MODEL));
}

#[test]
fn results_are_matched_by_class_name() {
    let scratch = case("results-category-ids");
    [MODEL, "--results found.json"]
        .iter()
        .for_each(|arguments| assert_right(eval(&scratch, "truth", arguments)));
}

#[test]
fn different_names_are_never_paired_by_id() {
    let scratch = case("unmatched-class-names");
    scratch.write("found.jsonl", scratch.shapes("images --json").ok().stdout);
    for arguments in [MODEL, "--results found.jsonl"] {
        let mapped = |map: &str| eval(&scratch, "truth", &format!("{arguments} {map}"));
        mapped("").refused(&["\"triangles\", \"circles\", \"squares\"", "--map"]);
        mapped("--map Triangles=triangle").said("match no class, and score 0: \"circles\", \"squares\"");
        mapped("--map cubes=square").refused(&["no category \"cubes\""]);
        assert_right(mapped("--map triangles=triangle --map circles=circle --map squares=square"));
    }
    eval(&scratch, "truth", &format!("{MODEL} --map squares=cube")).refused(&["no class \"cube\""]);
}

#[test]
fn fields_that_the_task_does_not_need_refuse_nothing() {
    let scratch = case("unused-fields");
    let sized = scratch.text("nullsize.json").replacen("null", "\"128\"", 1).replacen("null", "\"96\"", 1);
    scratch.write("textsize.json", sized);
    let python = scratch.text("flat.json").replace("1295", "NaN").replace("1369", "-Infinity");
    scratch.write("images/NaN.png", scratch.read("images/a.png"));
    scratch.write("python.json", python.replace("a.png", "NaN.png").replace("{}", r#"["\"", NaN, "\\"]"#));
    assert_right(eval(&scratch, "python", MODEL));
    ["flat", "nullsize", "textsize"].iter().for_each(|name| assert_right(eval(&scratch, name, MODEL)));
    assert_right(eval(&scratch, "nullsize", &format!("{MODEL} --task segment")));
}

#[test]
fn whole_pictures_keep_their_objects() {
    let counts = |ran: &Ran| {
        Vec::from_iter(ran.lines().iter().map(|line| line["detections"].as_array().unwrap().len()))
    };
    assert_eq!(counts(&case("jpeg-no-end-marker").shapes("bare.jpg padded.jpg --json").ok()), [3, 3]);
    let ran = case("ten-bits-in-sixteen")
        .shapes("full.png ten.png --json")
        .said("ten.png uses only 10 of its 16 bits");
    assert_eq!(counts(&ran), [3, 3]);
    assert!(ran.lines()[0]["bits_used"].is_null() && ran.lines()[1]["bits_used"] == 10);
}

#[test]
fn saved_pictures_and_crops_keep_their_colour_profile() {
    let scratch = case("colour-profile-dropped");
    let profile = |name: &str| Picture::decode(&scratch.read(name)).unwrap().profile;
    for extension in ["png", "jpg", "webp", "tif"] {
        scratch.write(format!("in/p3.{extension}"), scratch.read("p3.png"));
    }
    scratch.shapes("in -o out --crops").ok();
    let saved = scratch.visible("out");
    assert!(profile("p3.png").is_some() && saved.len() == 16);
    saved.iter().for_each(|name| assert_eq!(profile(&format!("out/{name}")), profile("p3.png"), "{name}"));
}
