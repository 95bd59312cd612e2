//! First contact with a driver: a good one, and the bad ones that `tools/mock_gpu.py` makes of lavapipe.

use std::process::{Command, Output};

use pix2seq_wgpu::{Device, DeviceChoice, Model, ModelFile, Opener, Precision, diagnostics};
use serde_json::Value;

use crate::support::command::{Ran, Scratch, finish};
use crate::support::{device, scene};

const CHECKING: &str = "checking the driver";
const TURNED_OFF: &str = "cooperative matrices are turned off";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.scene("03", "a.png");
    scratch
}

/// `command`, on a discrete GPU whose driver has this fault.
fn faulty(fault: &str, command: &Command) -> Command {
    let mut mock = Command::new(std::path::absolute("tools/mock_gpu.py").unwrap());
    mock.args(["faulty", fault]).arg(command.get_program()).args(command.get_args());
    mock.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    mock.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    mock
}

/// Detects the scene's three shapes.
fn detect(scratch: &Scratch, fault: &str) -> Ran {
    let ran = finish(&mut faulty(fault, &scratch.command("run a.png -m shapes --json"))).ok();
    let labels = |line: &Value| {
        Vec::from_iter(line["detections"].as_array().unwrap().iter().map(|found| found["label"].clone()))
    };
    assert_eq!(labels(&ran.lines()[0]), labels(&scratch.shapes("a.png --json").json()));
    assert_eq!(labels(&ran.lines()[0]).len(), 3);
    ran
}

fn survives(fault: &str, cause: &str) -> Scratch {
    let scratch = scratch();
    let first = detect(&scratch, fault).stderr;
    assert!(
        [CHECKING, TURNED_OFF, cause, "on llvmpipe"].iter().all(|words| first.contains(words)),
        "{first}"
    );
    let second = detect(&scratch, fault).stderr;
    assert!(second.contains("on llvmpipe") && !second.contains(CHECKING), "{second}");
    scratch
}

#[test]
fn doctor_finds_nothing_wrong_with_a_good_driver() {
    let scratch = Scratch::new();
    let report = scratch.run("doctor --device gpu").ok().stdout;
    assert_eq!([report.matches("f32 ok").count(), report.matches("f16 ok").count()], [13, 13], "{report}");
    assert!(!report.contains("offered, but"), "{report}");
    scratch.run("bench -m shapes --device 99").refused(&["no adapter 99"]);
}

#[test]
#[ignore = "needs the mock driver; tools/test ci"]
fn a_refusal_costs_only_its_fast_path_until_doctor_finds_it_mended() {
    let scratch = survives("refuse", "refused");
    let report = finish(&mut faulty("none", &scratch.command("doctor --device 0"))).ok().stdout;
    assert!(report.contains("yes, 8x8"), "{report}");
}

#[test]
#[ignore = "needs the mock driver; tools/test ci"]
fn a_crash_costs_only_its_fast_path() {
    survives("crash", "crashed");
}

#[test]
#[ignore = "needs the mock driver; tools/test ci"]
fn a_hang_costs_only_its_fast_path() {
    survives("hang", "hung");
}

#[test]
#[ignore = "needs the mock driver; tools/test ci"]
fn a_gpu_that_gets_plain_kernels_wrong_is_passed_over() {
    let scratch = scratch();
    for _ in 0..2 {
        let said = detect(&scratch, "wrong").stderr;
        assert!(said.matches("passing over adapter 0").count() == 1 && said.contains("on CPU"), "{said}");
    }
    let run = |arguments| finish(&mut faulty("wrong", &scratch.command(arguments)));
    let list = run("devices").ok().stdout;
    assert!(list.lines().all(|line| line.ends_with("(auto)") == line.starts_with("cpu")), "{list}");
    run("run a.png -m shapes --device gpu").refused(&["plain kernels", "differs from the reference"]);
}

#[test]
#[ignore = "needs lavapipe 26 or later; tools/test ci"]
fn matrices_that_are_listed_but_absent_are_not_used() {
    let ran = finish(
        scratch().command("bench -m shapes --device gpu --runs 0").env("LP_NATIVE_VECTOR_WIDTH", "128"),
    )
    .ok();
    assert!(ran.stderr.contains("128 bits") && !ran.stderr.contains(TURNED_OFF), "{}", ran.stderr);
}

/// The library's user. The test below runs it in processes of its own.
#[test]
fn a_program_detects_on_its_own_device_and_on_the_best() {
    for device in [device().clone(), Device::open(DeviceChoice::Gpu).unwrap()] {
        println!("{:?}", diagnostics::properties(&device));
        let model = Model::new(ModelFile::shapes(), &device, Precision::Auto).unwrap();
        assert_eq!(model.predict(&scene("03.png"), &Default::default()).unwrap().detections.len(), 3);
    }
}

#[test]
#[ignore = "needs the mock driver; tools/test ci"]
fn a_program_survives_a_refusal_and_a_crash_at_most_once() {
    let program = |scratch: &Scratch, fault| -> Output {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--nocapture", "drivers::a_program_detects"])
            .env("PIX2SEQ_CACHE_DIR", scratch.path("cache"));
        faulty(fault, &test).output().unwrap()
    };
    let passes_without = |output: Output, cause: &str| {
        output.status.success() && String::from_utf8(output.stdout).unwrap().matches(cause).count() == 2
    };
    assert!(passes_without(program(&Scratch::new(), "refuse"), "the driver refused them"));

    let scratch = Scratch::new();
    assert!(program(&scratch, "crash").status.code().is_none());
    assert!(passes_without(program(&scratch, "crash"), "ended while it was checking"));
}

#[test]
fn a_checker_that_is_not_one_condemns_nothing() {
    let opener = Opener::default().with_checker(env!("CARGO")).checking_again();
    let device = pollster::block_on(opener.open(DeviceChoice::Gpu)).unwrap();
    assert!(diagnostics::properties(&device).iter().all(|(_, value)| !value.contains("offered, but")));
}
