//! Clips, and the ways in which real ones differ from clean ones.

use approx::assert_abs_diff_eq;
use pix2seq_wgpu::pipeline::Stream;
use pix2seq_wgpu::{Batch, Device, Model, ModelFile, Options, Precision, video};
use serde_json::Value;

use crate::support::clips::{BLUE, PAPER, assert_shows, paint, passing, seconds};
use crate::support::command::{Scratch, finish};

const H264: &str = "-pix_fmt yuv420p -crf 10";

fn times(lines: &[Value]) -> Vec<f64> {
    lines.iter().map(|line| seconds(&line["time"])).collect()
}

#[track_caller]
fn assert_follows(lines: &[Value], frames: impl Iterator<Item = usize>) {
    let frames = Vec::from_iter(frames);
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["frame"].as_u64().unwrap() as usize)), frames);
    lines.iter().zip(frames).for_each(|(line, frame)| assert_shows(line, &passing(frame)));
}

#[test]
fn a_clip_keeps_its_length_timing_and_sound() {
    let scratch = Scratch::new();
    scratch.clip(30, &format!("-f lavfi -i sine=d=1.2 {H264} clip.mp4"));
    let ran =
        scratch.shapes("clip.mp4 --track -o out --json").said("2 distinct objects (1 circle, 1 square)");
    let lines = ran.lines();
    assert_follows(&lines, 0..30);
    let objects = lines.iter().flat_map(|line| line["detections"].as_array().unwrap());
    let pairs = std::collections::HashSet::<_>::from_iter(
        objects.map(|it| (&it["label"], it["track_id"].as_u64().unwrap())),
    );
    assert_eq!(pairs.len(), 2);

    assert_eq!(scratch.files("out"), [".pix2seq-wgpu", "clip.mp4"]);
    assert_eq!(scratch.times("out/clip.mp4"), times(&lines));
    assert_eq!(scratch.times("clip.mp4"), times(&lines));
    for (kind, field) in
        [("v", "duration"), ("v", "codec_name"), ("v", "pix_fmt"), ("a", "duration"), ("a", "nb_frames")]
    {
        assert_eq!(
            scratch.stream("out/clip.mp4", kind)[field],
            scratch.stream("clip.mp4", kind)[field],
            "{field}"
        );
    }
    let bytes = scratch.read("out/clip.mp4");
    let place = |name: &[u8]| bytes.windows(4).position(|four| four == name);
    assert!(place(b"moov") < place(b"mdat"), "a browser needs the index first");
    let (plain, drawn) = (scratch.first_frame("clip.mp4"), scratch.first_frame("out/clip.mp4"));
    let distance = |at: (u32, u32)| (0..3).map(|i| plain[at][i].abs_diff(drawn[at][i])).max().unwrap();
    assert!(distance((104, 72)) < 8 && (4..10).any(|y| distance((9, y)) > 30));
}

#[test]
fn uneven_and_skipped_frames_keep_their_times() {
    let scratch = Scratch::new();
    let uneven = "-vf settb=1/1000,setpts=N*N*7+N*11 -enc_time_base 1:1000";
    scratch.clip(20, &format!("{uneven} {H264} uneven.mkv"));
    let real = scratch.times("uneven.mkv");
    assert_abs_diff_eq!(real[19] - real[18], 0.27, epsilon = 1e-6);
    for every in [1, 6] {
        let lines = scratch.shapes(&format!("uneven.mkv --every {every} -o out --json")).ok().lines();
        assert_follows(&lines, (0..20).step_by(every));
        assert_eq!(times(&lines), Vec::from_iter(real.iter().copied().step_by(every)));
        assert_eq!(scratch.times("out/uneven.mp4"), times(&lines));
        assert_abs_diff_eq!(
            seconds(&scratch.stream("out/uneven.mp4", "v")["duration"]),
            real[19] + 0.04,
            epsilon = 0.011
        );
    }
}

#[test]
fn sound_that_starts_first_stays_in_step() {
    let scratch = Scratch::new();
    scratch.clip(10, &format!("{H264} silent.mp4"));
    scratch.ffmpeg("-itsoffset 0.5 -i silent.mp4 -f lavfi -i sine=d=1:r=48000 -c:v copy -c:a mp2 late.ts");
    let lead = |name| {
        seconds(&scratch.stream(name, "v")["start_time"]) - seconds(&scratch.stream(name, "a")["start_time"])
    };
    let lines = scratch.shapes("late.ts -o out --json").ok().lines();
    assert_abs_diff_eq!(times(&lines)[0], lead("late.ts"), epsilon = 0.001);
    assert_abs_diff_eq!(lead("out/late.mp4"), lead("late.ts"), epsilon = 0.005);
    assert_eq!(scratch.stream("out/late.mp4", "a")["codec_name"], "aac");
}

#[test]
fn frames_are_upright_with_square_pixels() {
    let scratch = Scratch::new();
    scratch.clip(3, &format!("-vf transpose=clock {H264} turned.mp4"));
    // The track's matrix, from none to a quarter turn, as a phone writes it.
    let matrix = |[a, b, c, d]: [i32; 4]| {
        [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30].map(i32::to_be_bytes).concat()
    };
    let mut bytes = scratch.read("turned.mp4");
    let start = bytes.windows(36).rposition(|it| it == matrix([1, 0, 0, 1])).unwrap();
    bytes[start..start + 36].copy_from_slice(&matrix([0, -1, 1, 0]));
    scratch.write("turned.mp4", bytes);
    scratch.clip(3, &format!("-vf scale=64:96,setsar=2 {H264} narrow.mp4"));
    for name in ["turned.mp4", "narrow.mp4"] {
        assert_follows(&scratch.shapes(&format!("{name} -o out --json")).ok().lines(), 0..3);
        let drawn = scratch.first_frame(&format!("out/{name}"));
        assert!(drawn.dimensions() == (128, 96) && drawn[(104, 72)][0] < 60, "{name}");
    }
}

#[test]
fn odd_sizes_and_captions_still_play() {
    let scratch = Scratch::new();
    scratch.clip(3, "-vf crop=127:95:0:0 -c:v ffv1 odd.mkv");
    let lines = scratch.shapes("odd.mkv -o out --json").ok().lines();
    assert_follows(&lines, 0..3);
    assert_eq!((&lines[0]["width"], &lines[0]["height"]), (&127.into(), &95.into()));
    assert_eq!(scratch.first_frame("out/odd.mp4").dimensions(), (128, 96));

    let lines = scratch.shapes("odd.mkv -o out --json --task segment,keypoints,caption").ok().lines();
    assert!(lines[2]["caption"].is_string() && lines[2]["detections"][0]["mask"]["size"][1] == 127);
    assert!(scratch.first_frame("out/odd.mp4").height() > 110 && scratch.times("out/odd.mp4").len() == 3);
}

#[test]
fn a_change_of_size_midway_keeps_the_count() {
    let scratch = Scratch::new();
    scratch.clip(10, &format!("{H264} first.h264"));
    scratch.clip(20, &format!("-vf trim=start_frame=10,setpts=N/25/TB,scale=256:192 {H264} second.h264"));
    scratch.write("both.h264", [scratch.read("first.h264"), scratch.read("second.h264")].concat());
    for every in [1, 3] {
        assert_follows(
            &scratch.shapes(&format!("both.h264 --every {every} --json")).ok().lines(),
            (0..20).step_by(every),
        );
    }
}

/// An ordinary colour's 16-bit signal on an HDR curve, by ITU-R BT.2087 and BT.2100, with white at 203 cd/m².
fn widened(colour: &[u8], curve: &str) -> [u16; 3] {
    let linear = [0, 1, 2].map(|i| (f64::from(colour[i]) / 255.0).powf(2.4));
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]].map(|row: [f64; 3]| {
        let light = 203.0 * (0..3).map(|i| row[i] * linear[i]).sum::<f64>();
        let (root, scene) = ((light / 10000.0).powf(2610.0 / 16384.0), (light / 1000.0).powf(1.0 / 1.2));
        let signal = match curve {
            "smpte2084" => ((3424.0 + 77216.0 * root) / (4096.0 + 76544.0 * root)).powf(2523.0 / 32.0),
            _ if scene <= 1.0 / 12.0 => (3.0 * scene).sqrt(),
            _ => 0.17883277 * (12.0 * scene - 0.28466892).ln() + 0.55991073,
        };
        (65535.0 * signal) as u16
    })
}

#[test]
fn hdr_looks_as_its_standard_original_does() {
    let scratch = Scratch::new();
    for curve in ["smpte2084", "arib-std-b67"] {
        let pixels =
            (0..2).flat_map(|frame| paint([128, 96], &passing(frame)).into_raw()).collect::<Vec<_>>();
        let signal = pixels.chunks(3).flat_map(|colour| widened(colour, curve)).flat_map(u16::to_le_bytes);
        scratch.write("hdr.raw", Vec::from_iter(signal));
        let tags = format!("setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc={curve}");
        let filters = format!("scale=out_color_matrix=bt2020,format=yuv420p10le,{tags}");
        let tags = format!("-colorspace bt2020nc -color_primaries bt2020 -color_trc {curve}");
        scratch.ffmpeg(&format!(
            "-f rawvideo -pix_fmt rgb48le -s 128x96 -i hdr.raw -vf {filters} {tags} -c:v ffv1 hdr.mkv"
        ));
        assert_follows(&scratch.shapes("hdr.mkv -o out --frames --json").ok().lines(), 0..2);
        let frame = image::open(scratch.path("out/hdr.mkv.frames/000000.jpg")).unwrap().into_rgb8();
        for (at, colour) in [((104, 72), BLUE), ((100, 20), PAPER)] {
            assert!(
                (0..3).all(|i| frame[at][i].abs_diff(colour[i]) < 16),
                "{curve}: {:?} for {colour:?}",
                frame[at]
            );
        }
        let stream = scratch.stream("out/hdr.mp4", "v");
        assert_eq!((&stream["pix_fmt"], &stream["color_transfer"]), (&"yuv420p".into(), &"bt709".into()));
    }
}

#[test]
fn a_truncated_clip_gives_what_it_has_and_fails() {
    let scratch = Scratch::new();
    for (name, options) in [("cut.mp4", "-movflags faststart"), ("cut.mkv", ""), ("cut.avi", "-c:v mjpeg")] {
        scratch.clip(40, &format!("{H264} -g 1 {options} {name}"));
        let bytes = scratch.read(name);
        scratch.write(name, &bytes[..bytes.len() * 6 / 10]);
        let lines =
            scratch.shapes(&format!("{name} -o {name}.out --json")).refused(&[name, "cut short"]).lines();
        assert!((10..30).contains(&lines.len()) && lines.last().unwrap()["error"].is_string());
        assert_eq!(
            scratch.times(&format!("{name}.out/{}", scratch.visible(&format!("{name}.out"))[0])).len(),
            lines.len() - 1
        );
    }
    scratch.clip(40, &format!("{H264} headless.mp4"));
    scratch.write("headless.mp4", &scratch.read("headless.mp4")[..2000]);
    scratch.shapes("headless.mp4").refused(&["headless.mp4", "cut short"]);
    scratch.ffmpeg("-f lavfi -i sine=d=0.1 sound.mp4");
    scratch.shapes("sound.mp4").refused(&["no video track"]);
}

#[cfg(unix)]
#[test]
fn names_are_never_options_or_protocols() {
    let scratch = Scratch::new();
    scratch.clip(2, &format!("-f lavfi -i sine=d=0.08 {H264} clip.mp4"));
    for name in ["-i.mp4", "concat:a|b.mp4", "pipe:0.mp4", "camera:0", "%03d'é.mp4"] {
        scratch.write(name, scratch.read("clip.mp4"));
        assert_follows(&scratch.shapes(&format!("--json -o out:1 -- {name}")).ok().lines(), 0..2);
    }
    assert_eq!(scratch.visible("out:1").len(), 5);
    scratch.shapes("subfile://clip.mp4").refused(&["not an address", "rtsp"]);
}

#[test]
fn a_folders_videos_are_taken_only_when_asked_for() {
    let scratch = Scratch::new();
    scratch.scene("01", "in/a.png");
    scratch.scene("02", "in/c.png");
    scratch.write("in/code.ts", "let a = 1;");
    scratch.write("in/._b.mov", [0, 5, 22, 7]);
    scratch.clip(2, &format!("{H264} in/b.MOV {H264} in/b.mp4 {H264} in/d.ts"));
    assert_eq!(scratch.shapes("in --json").said("passed over 3 videos").lines().len(), 2);
    scratch.shapes("in --track").refused(&["--track needs a video", "--videos"]);
    let lines = scratch.shapes("in --videos --json -o out").ok().lines();
    let order = Vec::from_iter(lines.iter().map(|line| &line["image"].as_str().unwrap()[3..]));
    assert_eq!(order, ["a.png", "b.MOV", "b.MOV", "b.mp4", "b.mp4", "c.png", "d.ts", "d.ts"]);
    assert_eq!(scratch.visible("out"), ["a.png", "b.MOV.mp4", "b.mp4", "c.png", "d.mp4"]);

    let list = std::fs::File::open(scratch.write("list", "in/d.ts\nin/a.png\n")).unwrap();
    let piped = finish(scratch.command("run - --model shapes --device cpu --videos --json").stdin(list));
    assert_eq!(piped.ok().lines(), [&lines[6..], &lines[..1]].concat());
}

#[test]
fn only_videos_need_ffmpeg() {
    let scratch = Scratch::new();
    scratch.scene("01", "a.png");
    scratch.clip(1, "b.mp4");
    let run = |input| {
        finish(
            scratch
                .command(&format!("run {input} --model shapes --device cpu"))
                .env("PATH", scratch.path("")),
        )
    };
    run("a.png").ok();
    run("b.mp4").refused(&["needs ffmpeg", "install"]);
}

#[test]
fn a_video_of_the_users_is_never_replaced() {
    let scratch = Scratch::new();
    scratch.clip(2, "clip.mp4");
    scratch.write("out/clip.mp4", "mine");
    assert!(scratch.shapes("clip.mp4 -o out").refused(&["kept", "--overwrite"]).stdout.is_empty());
    scratch.shapes("clip.mp4 -o out --overwrite").ok();
    scratch.shapes("clip.mp4 -o out --hide-labels").ok();
    scratch.write("out/clip.mp4", "edited");
    scratch.shapes("clip.mp4 -o out").said("kept 1 file");
    assert_eq!(scratch.text("out/clip.mp4"), "edited");
    scratch.shapes("clip.mp4 -o . --overwrite").refused(&["would overwrite"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_a_playable_file() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Stdio;

    let scratch = Scratch::new();
    scratch.clip(1500, "-f lavfi -i sine=d=60:r=8000 -preset ultrafast clip.mp4");
    let interrupted = || {
        let mut command = scratch.command("run clip.mp4 --model shapes --device cpu -o out --json");
        let mut child =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.nth(9).unwrap().unwrap();
        // To the whole group, as a terminal does.
        finish(std::process::Command::new("sh").args(["-c", &format!("kill -INT -{}", child.id())])).ok();
        let frames = 10 + lines.count();
        assert_eq!(child.wait().unwrap().signal(), Some(2));
        frames
    };
    let frames = interrupted();
    assert!(frames < 1500 && scratch.times("out/clip.mp4").len() == frames);
    assert_abs_diff_eq!(
        seconds(&scratch.stream("out/clip.mp4", "a")["duration"]),
        frames as f64 / 25.0,
        epsilon = 0.2
    );
    assert_eq!(scratch.files("out"), [".pix2seq-wgpu", "clip.mp4"]);

    // What is there may be whole, so only a whole video replaces it.
    let (earlier, frames) = (scratch.read("out/clip.mp4"), interrupted());
    assert!(
        scratch.read("out/clip.mp4") == earlier && scratch.times("out/clip.unfinished.mp4").len() == frames
    );
    scratch.shapes("clip.mp4 --every 500 -o out").ok();
    assert_eq!(scratch.files("out"), [".pix2seq-wgpu", "clip.mp4"]);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_length() {
    use std::io::{BufRead, BufReader};

    let scratch = Scratch::new();
    scratch.clip(1500, "-preset ultrafast clip.mp4");
    let mut child = scratch.start_shapes("clip.mp4 --track --json --tokens -o out");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut peak_after = |frames| {
        lines.nth(frames).unwrap().unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    let (early, late) = (peak_after(300), peak_after(1000));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(late < 1.1 * early, "{early} kB, then {late} kB");
}

#[test]
fn drafts_from_the_last_frame_save_passes_and_change_nothing() {
    let model =
        Model::new(ModelFile::shapes(), &Device::cpu(), Precision::Auto).unwrap().with_window(8).unwrap();
    let options = Options { batch: Batch::Exact(1), ..Options::default() };
    let pictures = Vec::from_iter((0..20).map(|frame| paint([128, 96], &passing(frame / 2))));
    let (mut drafted, mut alone) = (0, 0);
    for result in Stream::new(&model, video::frames(pictures, 25.0), options.clone()) {
        let (frame, found) = result.unwrap();
        let plain = model.predict(&frame.pixels.into(), &options).unwrap();
        assert_eq!((&found.tokens, &found.detections), (&plain.tokens, &plain.detections));
        (drafted, alone) = (drafted + found.passes, alone + plain.passes);
    }
    assert!(20 * 40 >= 3 * drafted && 2 * drafted < alone, "{drafted} passes, against {alone}");
}
