//! Addresses, against servers on loopback, and cameras.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use pix2seq_wgpu::video::{Origin, Reading, Video, without_secrets};

use crate::support::clips::{assert_shows, paint, passing, seconds};
use crate::support::command::Scratch;

/// Answers each of the first `visits` requests with `answer`, and then stops listening. Returns its host and port.
fn serve(visits: usize, answer: impl Fn(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten().take(visits) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            answer(client);
        }
    });
    host
}

/// Sends frames as a network camera does, at 25 a second.
fn film(mut client: TcpStream, frames: usize) {
    _ = client.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=edge\r\n\r\n");
    for frame in 0..frames {
        let mut jpeg = vec![];
        image::codecs::jpeg::JpegEncoder::new_with_quality(&mut jpeg, 95)
            .encode_image(&paint([128, 96], &passing(frame)))
            .unwrap();
        let heading = format!("--edge\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", jpeg.len());
        if client.write_all(&[heading.as_bytes(), &jpeg, b"\r\n"].concat()).is_err() {
            return;
        }
        thread::sleep(Duration::from_millis(40));
    }
}

#[test]
fn a_lost_stream_is_rejoined_and_its_password_is_never_shown() {
    let scratch = Scratch::new();
    let host = serve(2, |client| film(client, 25));
    let address = format!("http://anna:hunter2@{host}/live?token=sesame");
    let name = Origin::new(&address).unwrap().name().unwrap();
    scratch.write(format!("out/{name}.mp4"), "an earlier recording");
    let ran = scratch.shapes(&format!("{address} --json -o out --resume all.jsonl --reconnect 3"));
    let ran = ran.refused(&["anna:***@", "not back within 3 s"]);
    assert!(ran.stderr.contains("trying again") && ran.stderr.contains("is back"), "{}", ran.stderr);

    let lines = Vec::from_iter(ran.lines().into_iter().filter(|line| line["error"].is_null()));
    assert!(lines.is_sorted_by(
        |a, b| a["frame"].as_u64() < b["frame"].as_u64() && seconds(&a["time"]) < seconds(&b["time"])
    ));
    assert_eq!(lines.last().unwrap()["frame"], 49);
    assert_shows(lines.last().unwrap(), &passing(24));
    let names = scratch.visible("out");
    assert!(
        names[0].ends_with("-2.mp4") && scratch.text(&format!("out/{}", names[1])) == "an earlier recording"
    );
    assert_eq!(scratch.times(&format!("out/{}", names[0])).len(), lines.len());

    let again = scratch.shapes(&format!("{address} --json")).refused(&["refused"]);
    let saved =
        scratch.contents(".").into_iter().map(|(name, bytes)| name + &String::from_utf8_lossy(&bytes));
    for text in saved.chain([
        ran.stdout,
        ran.stderr,
        again.stdout,
        again.stderr,
        scratch.run(&format!("models {address}")).stderr,
        scratch.shapes(&address.replace("//", "/")).refused(&["://"]).stderr,
    ]) {
        assert!(!text.contains("hunter2") && !text.contains("sesame"), "{text}");
    }
}

#[test]
fn secrets_are_found_as_cameras_write_them() {
    for (address, shown) in [
        ("rtsp://admin:p@ss/w#rd@host:554/1", "rtsp://admin:***@host:554/1"),
        ("rtsp://host/password=b c&channel=1", "rtsp://host/password=***&channel=1"),
        ("srt://host:9000?latency=200&PassPhrase=abc", "srt://host:9000?latency=200&PassPhrase=***"),
        ("http://host/v.cgi?loginpas=1&psw=b&p=c", "http://host/v.cgi?loginpas=***&psw=***&p=***"),
        ("http://host/get?key=a.mp4", "http://host/get?key=a.mp4"),
        ("https://token@host/a.mp4", "https://***@host/a.mp4"),
        ("rtsp://host:554/stream", "rtsp://host:554/stream"),
    ] {
        assert_eq!([without_secrets(address), Origin::new(address).unwrap().to_string()], [shown; 2]);
    }
    assert_eq!(Origin::new(" rtsp://a:b@host/1\n").unwrap().to_string(), "rtsp://a:***@host/1");
    assert!(without_secrets("http://host/v?anything=sesame").starts_with("http://host/v?anything=***#"));
}

#[test]
fn addresses_are_told_apart_by_all_but_their_passwords() {
    let names = |end: &str| {
        let origin = Origin::new(format!("http://{end}")).unwrap();
        (origin.name().unwrap(), origin.to_string())
    };
    for (one, other) in [("h/кот.mp4", "h/пёс.mp4"), ("h/a-b.mp4", "h/a_b.mp4"), ("h/v?id=abc", "h/v?id=abd")]
    {
        assert!(names(one).0 != names(other).0 && names(one).1 != names(other).1, "{one}");
    }
    assert_eq!(names("a:one@h/v?user=a&pwd=one"), names("a:two@h/v?user=a&pwd=two"));
}

#[test]
fn a_slow_reader_gets_the_newest_frame() {
    let (done, is_done) = std::sync::mpsc::channel();
    let host = serve(1, move |client| {
        film(client, 60);
        _ = done.send(());
    });
    let reading = Reading { reconnect: Duration::ZERO, ..Reading::default() };
    let video = Video::open(Origin::new(format!("http://{host}/live")).unwrap(), reading).unwrap();
    assert!(video.is_live());
    is_done.recv().unwrap();
    thread::sleep(Duration::from_secs(1));
    let numbers = Vec::from_iter(video.map_while(Result::ok).map(|frame| frame.moment.frame));
    assert!(numbers.len() < 30 && numbers.last() == Some(&59), "{numbers:?}");
}

#[test]
fn a_file_at_an_address_loses_no_frame() {
    let scratch = Scratch::new();
    scratch.clip(50, "-f lavfi -i sine=d=2 -pix_fmt yuv420p -movflags faststart clip.mp4");
    let bytes = scratch.read("clip.mp4");
    let host = serve(usize::MAX, move |mut client| {
        _ = write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len())
            .and_then(|()| client.write_all(&bytes));
    });
    assert_eq!(scratch.shapes(&format!("http://{host}/clip --json -o out")).ok().lines().len(), 50);
    assert_eq!(scratch.stream(&format!("out/{}", scratch.visible("out")[0]), "a")["codec_name"], "aac");
}

/// There is no camera to test with, so an ffmpeg that wraps the real one plays a clip in its place.
#[cfg(target_os = "linux")]
#[test]
fn a_camera_runs_until_it_is_stopped() {
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Command, Stdio};

    use crate::support::command::finish;

    let scratch = Scratch::new();
    scratch.clip(80, "-pix_fmt yuv420p clip.mp4");
    let script = "#!/bin/bash\nPATH=${PATH#*:}\nwords=()\nfor word; do case $word in\n\
                  v4l2) words+=(mp4 -re -stream_loop -1) ;;\n/dev/video3) words+=(clip.mp4) ;;\n*) words+=(\"$word\") ;;\n\
                  esac; done\nexec ffmpeg \"${words[@]}\"\n";
    std::fs::set_permissions(scratch.write("bin/ffmpeg", script), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", scratch.path("bin").display(), std::env::var("PATH").unwrap());
    for _ in 0..2 {
        let mut command =
            scratch.command("run camera:3 --model shapes --device cpu --json -o out --resume all.jsonl");
        let mut child =
            command.env("PATH", &path).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.nth(4).unwrap().unwrap().starts_with("{\"image\":\"camera:3\""));
        finish(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())])).ok();
        assert!(child.wait().unwrap().success());
    }
    let recorded = scratch.times("out/camera_3.mp4").len() + scratch.times("out/camera_3-2.mp4").len();
    assert_eq!(
        scratch.run("export all.jsonl --format coco").json()["images"].as_array().unwrap().len(),
        recorded
    );
    scratch.shapes("camera:front").refused(&["camera:0"]);
    scratch.shapes("camera:3 clip.mp4").refused(&["only input"]);
}
