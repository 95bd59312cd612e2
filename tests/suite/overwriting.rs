//! The one policy: only an output that has not changed since it was written is replaced or removed.

use pix2seq_wgpu::Error;
use pix2seq_wgpu::files::Outputs;

use crate::support::command::Scratch;

#[test]
fn an_earlier_runs_pictures_are_replaced_in_every_format() {
    let scratch = Scratch::new();
    for extension in ["bmp", "gif", "jpg", "png", "ppm", "tif", "webp"] {
        scratch.scene("01", format!("in/1.{extension}"));
    }
    scratch.shapes("in -o out --crops --conf 0").ok();
    assert!(!scratch.shapes("in -o out --crops").ok().stderr.contains("kept"));
    scratch.shapes("in -o fresh --crops").ok();
    assert_eq!(scratch.contents("out"), scratch.contents("fresh"));
    scratch.shapes("out").ok();
}

#[test]
fn edited_pictures_and_renamed_crops_stay() {
    let scratch = Scratch::new();
    scratch.scene("03", "in/a.jpg");
    scratch.shapes("in -o out --crops").ok();
    let crops = scratch.visible("out/a.jpg.crops").into_iter().map(|name| format!("out/a.jpg.crops/{name}"));
    let [renamed, edited, _] = &Vec::from_iter(crops)[..] else { panic!("the scene has three objects") };
    std::fs::rename(scratch.path(renamed), scratch.path("out/a.jpg.crops/best.png")).unwrap();
    for name in [edited, "out/a.jpg"] {
        scratch.write(name, [scratch.read(name), b"retouched".to_vec()].concat());
    }
    scratch.shapes("in -o out --crops --conf 1").said("a.jpg, which has changed");
    assert!([edited, "out/a.jpg"].iter().all(|name| scratch.read(name).ends_with(b"retouched")));
    assert_eq!(scratch.visible("out/a.jpg.crops").len(), 2);

    scratch.shapes("in -o out --crops --overwrite").ok();
    assert!(
        !scratch.read("out/a.jpg").ends_with(b"retouched")
            && scratch.path("out/a.jpg.crops/best.png").exists()
    );
}

#[test]
fn other_files_in_an_outputs_place_are_an_error() {
    let scratch = Scratch::with_scenes(1);
    scratch.copy_folder("shapes/checkpoint", "model");
    scratch.copy_folder("cases/annotation-ids", ".");
    scratch.shapes("in --resume all.jsonl").ok();
    for (command, output) in [
        ("run in -m shapes --device cpu -o out", "out/0/0.png"),
        ("convert model -o notes.txt", "notes.txt"),
        (
            "eval --annotations unique.json --images images -m shapes --device cpu --save-results r.json",
            "r.json",
        ),
        ("export all.jsonl --format coco -o out", "out/annotations.json"),
    ] {
        scratch.write(output, "mine");
        scratch.run(command).refused(&["kept", "did not write", "--overwrite"]);
        assert_eq!(scratch.read(output), b"mine");
        scratch.run(&format!("{command} --overwrite")).ok();
        assert_ne!(scratch.read(output), b"mine");
        scratch.run(command).ok();
    }
    for output in ["unique.json", "images/a.png"] {
        let command = format!(
            "eval --annotations unique.json --images images -m shapes --overwrite --save-results {output}"
        );
        scratch.run(&command).refused(&["one of the inputs"]);
    }
    scratch.run("convert model -o model/config.json --overwrite").refused(&["one of the inputs"]);
}

#[test]
fn a_correction_that_restores_an_earlier_output_is_the_users() {
    let (scratch, outputs) = (Scratch::new(), Outputs::new(false));
    let path = scratch.path("1.txt");
    [&b""[..], b"a false positive"].iter().for_each(|bytes| outputs.write(&path, &[bytes]).unwrap());
    scratch.write("1.txt", "");
    assert!(matches!(outputs.write(&path, &[b"a false positive"]), Err(Error::Kept { edited: true, .. })));

    // Nor does agreeing with the user make a file this program's.
    let own = scratch.write("2.txt", "right");
    outputs.write(&own, &[b"right"]).unwrap();
    assert!(matches!(outputs.write(&own, &[b"wrong"]), Err(Error::Kept { edited: false, .. })));
}

#[test]
fn a_kill_on_either_side_of_the_rename_leaves_an_output() {
    for content in ["old", "new"] {
        let scratch = Scratch::new();
        let write =
            |text: &str| Outputs::new(false).write(&scratch.path("1.txt"), &[text.as_bytes()]).unwrap();
        ["old", "new"].into_iter().for_each(write);
        let ledger = scratch.text(".pix2seq-wgpu");
        scratch.write(".pix2seq-wgpu", &ledger[..ledger.rfind('\n').unwrap() + 9]);
        scratch.write("1.txt", content);
        scratch.write(".pix2seq-wgpu.partial", "ne");
        ["third", "fourth"].into_iter().for_each(write);
        assert_eq!(scratch.files(""), [".pix2seq-wgpu", "1.txt"]);
    }
}

#[test]
fn several_writers_and_a_killed_one_share_a_folder() {
    let scratch = Scratch::with_scenes(90);
    scratch.kill_shapes("in -o out --format yolo --conf 0");
    let flags = ["--shard 1/2 --conf 0", "--shard 2/2 --conf 0", "--conf 0.01", "--conf 1"];
    for child in flags.map(|flags| scratch.start_shapes(&format!("in -o out --format yolo {flags}"))) {
        assert!(child.wait_with_output().unwrap().status.success());
    }
    assert!(!scratch.shapes("in -o out --format yolo").ok().stderr.contains("kept"));
    scratch.shapes("in -o fresh --format yolo").ok();
    assert_eq!(scratch.contents("out"), scratch.contents("fresh"));
}

#[cfg(unix)]
#[test]
fn links_pipes_devices_and_permissions_stay_what_they_are() {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    let scratch = Scratch::new();
    let write = |name, text: &str| Outputs::new(true).write(&scratch.path(name), &[text.as_bytes()]).unwrap();
    let kind = |name| scratch.path(name).symlink_metadata().unwrap();
    symlink("store/real.json", scratch.path("link.json")).unwrap();
    write("link.json", "first");
    std::fs::set_permissions(scratch.path("link.json"), PermissionsExt::from_mode(0o600)).unwrap();
    write("link.json", "second");
    assert!(kind("link.json").is_symlink() && scratch.text("store/real.json") == "second");
    assert_eq!(kind("store/real.json").permissions().mode() & 0o777, 0o600);

    symlink("/dev/null", scratch.path("device")).unwrap();
    write("device", "nothing");
    assert!(
        kind("device").is_symlink()
            && scratch.path("device").metadata().unwrap().file_type().is_char_device()
    );

    assert!(std::process::Command::new("mkfifo").arg(scratch.path("pipe")).status().unwrap().success());
    std::thread::scope(|scope| {
        scope.spawn(|| write("pipe", "through"));
        assert_eq!(scratch.text("pipe"), "through");
    });
    assert!(kind("pipe").file_type().is_fifo());
}

#[cfg(unix)]
#[test]
fn a_team_shares_a_ledger_and_strangers_do_not() {
    use std::os::unix::fs::PermissionsExt;

    let scratch = Scratch::new();
    for (folder, mode) in [("team", 0o775), ("public", 0o1777)] {
        std::fs::create_dir(scratch.path(folder)).unwrap();
        std::fs::set_permissions(scratch.path(folder), PermissionsExt::from_mode(mode)).unwrap();
        [b"old", b"new"]
            .iter()
            .for_each(|&bytes| Outputs::new(false).write(&scratch.path(folder).join("a"), &[bytes]).unwrap());
    }
    assert_eq!(scratch.path("team/.pix2seq-wgpu").metadata().unwrap().permissions().mode() & 0o777, 0o664);
    assert!(scratch.files("public")[0].starts_with(".pix2seq-wgpu-"));
}
