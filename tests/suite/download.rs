//! Models by name, from loopback servers that misbehave in each of the usual ways.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, LazyLock};

use pix2seq_wgpu::{ModelFile, Task};
use serde_json::{Value, json};

use crate::support::bucket::{Files, SLOT_BYTES, Server, checkpoint};
use crate::support::command::{Scratch, finish};
use crate::support::standin::StandIn;
use crate::support::{On, fixture, json_fixture, saved};

const FOLDER: &str = "coco_det_finetune/resnet_640x640";
const TOKENIZER: &str = "multi_task/data/c4_en_32k_spm.model";
static RESNET: LazyLock<Files> = LazyLock::new(|| checkpoint("resnet_640x640", FOLDER));

fn data_name() -> String {
    format!("{FOLDER}/ckpt-74844.data-00000-of-00001")
}

fn weight_bytes() -> usize {
    RESNET[&data_name()].len() - 3 * SLOT_BYTES
}

fn serving(files: &Files) -> (Server, Scratch) {
    let (server, mut scratch) = (Server::start(files.clone()), Scratch::new());
    scratch.bucket = server.url.clone();
    (server, scratch)
}

fn cached(scratch: &Scratch) -> Vec<String> {
    scratch
        .files("cache")
        .into_iter()
        .filter(|name| name.ends_with(".safetensors"))
        .map(|name| format!("cache/{name}"))
        .collect()
}

/// The cache holds the served weights, bit for bit, apart from Google's own, with nothing left over.
fn assert_landed(scratch: &Scratch) {
    let ([name], weights) = (&cached(scratch)[..], StandIn::open("resnet_640x640")) else {
        panic!("{:?}", scratch.files("cache"))
    };
    assert!(name.starts_with("cache/models/other-"));
    assert!(
        scratch
            .files("cache/models")
            .iter()
            .all(|name| [".safetensors", ".lock", ".complete"].iter().any(|end| name.ends_with(end)))
    );
    let landed = saved(&ModelFile::open(scratch.path(name)).unwrap()).weights;
    assert!(weights.0.iter().all(|(key, row)| landed[key].1 == bytemuck::cast_slice::<_, u8>(&row.values())));
}

#[test]
fn the_default_model_fetches_only_its_weights_and_only_once() {
    let (server, scratch) = serving(&RESNET);
    scratch.scene("01", "a.png");
    let first = scratch.run("run a.png --device cpu --conf 0 --max-objects 4 --json --tokens").ok();
    assert_eq!(first.lines()[0]["tokens"].as_array().unwrap().len(), 20);
    assert!((weight_bytes()..weight_bytes() + 100_000).contains(&server.state().sent));
    assert_eq!(server.state().requests.len(), 6);
    assert_landed(&scratch);

    let second = scratch.run("run a.png --device cpu --conf 0 --max-objects 4 --json --tokens").ok();
    assert_eq!((second.stdout, server.state().requests.len()), (first.stdout, 6));
    let listing = scratch.run("models").ok().stdout;
    assert_eq!(
        listing.lines().filter(|line| line.contains(" yes ")).map(|line| &line[..10]).collect::<Vec<_>>(),
        ["resnet-640"]
    );
}

#[test]
fn a_server_that_ignores_range_is_read_once() {
    let (server, scratch) = serving(&RESNET);
    server.state().ignores_range = true;
    scratch.run("pull resnet-640").ok();
    assert_eq!(server.state().requests.len(), 4);
    assert_landed(&scratch);
}

#[test]
fn dropped_connections_and_outages_resume() {
    for ignores_range in [false, true] {
        let (server, scratch) = serving(&RESNET);
        let mut state = server.state();
        (state.drops, state.outages, state.ignores_range) =
            (vec![30_000_001, 0, 20_000_003, 7], 2, ignores_range);
        drop(state);
        scratch.run("pull resnet-640").ok();
        assert!(ignores_range || server.state().sent < weight_bytes() + 100_000);
        assert_landed(&scratch);
    }
}

#[test]
fn a_later_process_resumes_an_interrupted_download() {
    let (server, scratch) = serving(&RESNET);
    server.state().budget = Some(100_000_000);
    scratch.run("pull resnet-640").refused(&["resnet-640", "403", "PIX2SEQ_BUCKET_URL", "convert"]);
    assert!(cached(&scratch).is_empty());
    server.state().budget = None;
    scratch.run("pull resnet-640").ok();
    assert!(server.state().sent < weight_bytes() + 10_000_000);
    assert_landed(&scratch);
}

#[test]
fn two_processes_share_one_download() {
    let (server, scratch) = serving(&RESNET);
    std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| scratch.run("pull resnet-640").ok())));
    assert_eq!(server.state().requests.len(), 6);
    assert_landed(&scratch);
}

#[test]
fn damage_on_the_way_or_in_the_cache_is_detected() {
    let (server, scratch) = serving(&RESNET);
    let mut damaged = RESNET[&data_name()].to_vec();
    damaged[SLOT_BYTES + 5] ^= 1;
    server.state().files.insert(data_name(), Arc::new(damaged));
    scratch.run("pull resnet-640").refused(&["Soutp_bias", "checksum"]);
    assert!(cached(&scratch).is_empty());

    server.state().files = RESNET.clone();
    scratch.run("pull resnet-640").ok();
    let mut bytes = scratch.read(&cached(&scratch)[0]);
    bytes[50_000_000] ^= 1;
    scratch.write(&cached(&scratch)[0], bytes);
    assert!(scratch.run("pull resnet-640").ok().stderr.contains("damaged"));
    assert_landed(&scratch);
}

#[test]
fn another_model_is_never_substituted() {
    let renamed =
        RESNET.iter().map(|(name, bytes)| (name.replace("resnet_640", "vit_b_640"), bytes.clone())).collect();
    let (server, scratch) = serving(&renamed);
    scratch.run("pull vit-b-640").refused(&["vit-b-640", "tensor"]);
    assert!(server.state().sent < 100_000);
    scratch.run("pull resnet-640").refused(&["404"]);
}

#[test]
fn offline_it_shows_what_works() {
    let mut scratch = Scratch::new();
    scratch.bucket = "http://user:secret@127.0.0.1:1".into();
    scratch.scene("01", "a.png");
    let ran = scratch.run("run a.png").refused(&["resnet-640", "--model shapes", "detr-resnet-50"]);
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("secret"));
}

#[test]
fn mistakes_are_refused_before_any_request() {
    let (server, scratch) = serving(&Files::new());
    scratch.scene("01", "a.png");
    scratch.run("run missing.png").refused(&["missing.png"]);
    scratch.run("run a.png --task segment").refused(&["resnet-640", "segment", "multitask-640"]);
    scratch.run("run a.png --classes dgo").refused(&["did you mean \"dog\""]);
    scratch.run("run a.png --model resnet640").refused(&["did you mean resnet-640"]);
    assert!(server.state().requests.is_empty());
}

#[test]
fn the_multitask_model_comes_with_its_tokenizer() {
    let mut files = checkpoint("multi_task_vit_b_640x640", "multi_task/ckpt/vit_b_640x640");
    let tokenizer = std::fs::read(fixture("shapes/checkpoint/tokenizer.model")).unwrap();
    files.insert(TOKENIZER.into(), Arc::new(b"not a tokenizer".into()));
    let (server, scratch) = serving(&files);
    assert!(scratch.run("pull multitask-640").ok().stderr.contains("cannot write captions"));
    server.state().files.insert(TOKENIZER.into(), Arc::new(tokenizer));
    scratch.run("pull multitask-640").ok();
    let model = On::Cpu.model(ModelFile::open(scratch.path(&cached(&scratch)[0])).unwrap());
    assert_eq!(model.tasks(), [Task::Detect, Task::Segment, Task::Keypoints, Task::Caption]);
    scratch.scene("01", "a.png");
    let line = scratch
        .run("run a.png -m multitask-640 --device cpu --task keypoints,caption --box 3,8,40,45,person --json")
        .json();
    assert!(line["caption"].is_string());
    assert_eq!(line["detections"][0]["keypoints"][16]["name"], "right_ankle");
}

#[test]
fn the_hub_gets_its_token_and_respects_being_offline() {
    let (server, scratch) = serving(&Files::new());
    finish(scratch.command("pull detr-resnet-50").env("HF_HUB_OFFLINE", "1")).refused(&["HF_HUB_OFFLINE"]);
    assert!(server.state().requests.is_empty());
    scratch.write("hub/token", "hf_test\n");
    scratch.run("pull detr-resnet-50").refused(&["facebook/detr-resnet-50/resolve/1d5f47bd", "404"]);
    scratch.run("pull resnet-640").refused(&["404"]);
    let with_token: Vec<_> =
        server.state().requests.iter().map(|request| request.contains("Bearer hf_test")).collect();
    assert_eq!(with_token, [true, false]);
}

const DETECT: &str = "run a.png --device cpu --conf 0 --json";

/// The published config, but with 2,000 bins.
fn finer_config() -> Value {
    let mut config = json_fixture("full-size/resnet_640x640/config.json");
    config["tasks"][0]["quantization_bins"] = json!(2000);
    config
}

fn serve_config(server: &Server, config: &Value) {
    server.state().files.insert(format!("{FOLDER}/config.json"), Arc::new(config.to_string().into()));
}

#[test]
fn a_name_obeys_its_folders_config() {
    let (server, scratch) = serving(&RESNET);
    scratch.scene("01", "a.png");
    serve_config(&server, &finer_config());
    server.state().files.iter().for_each(|(name, bytes)| _ = scratch.write(name, &**bytes));
    let direct = scratch.run(&format!("{DETECT} --model {FOLDER}")).json();
    assert!(direct["detections"][0]["box"].is_array());
    assert_eq!(scratch.run(DETECT).json(), direct);

    // The preset fills in all that a config lacks.
    std::fs::remove_dir_all(scratch.path("cache")).unwrap();
    serve_config(&server, &json!({ "task": { "quantization_bins": 2000 } }));
    assert_eq!(scratch.run(DETECT).json(), direct);
}

#[test]
fn a_name_cached_from_its_preset_is_checked_once_without_its_weights() {
    let (server, scratch) = serving(&RESNET);
    scratch.scene("01", "a.png");
    let from_preset = scratch.run(DETECT).json();
    std::fs::remove_file(scratch.path(&cached(&scratch)[0]).with_extension("complete")).unwrap();
    serve_config(&server, &finer_config());
    server.state().outages = 1;
    let offline = scratch.run(DETECT);
    assert!(offline.stderr.contains("not yet checked"));
    assert_eq!(offline.json(), from_preset);

    let requests = server.state().requests.len();
    let checked = scratch.run(DETECT).json();
    assert_ne!(checked["detections"][0]["box"], from_preset["detections"][0]["box"]);
    assert_eq!((scratch.run(DETECT).json(), server.state().requests.len()), (checked, requests + 1));
    assert_landed(&scratch);
}

#[test]
fn a_config_for_other_weights_is_refused_before_they_are_fetched() {
    let (server, scratch) = serving(&RESNET);
    serve_config(&server, &json!({ "model": { "dim_att_dec": 512, "dim_mlp_dec": 2048 } }));
    scratch.run("pull resnet-640").refused(&["resnet-640", "the config needs"]);
    assert!(server.state().sent < 100_000);
}

#[test]
fn detr_resumes_and_is_checked_against_its_pinned_checksum() {
    const BYTES: usize = 166_587_896;
    let name = "facebook/detr-resnet-50/resolve/1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b/model.safetensors";
    let (server, scratch) = serving(&Files::from([(name.to_owned(), Arc::new(vec![0; BYTES]))]));
    server.state().budget = Some(100_000_000);
    scratch.run("pull detr-resnet-50").refused(&["403"]);
    server.state().budget = None;
    scratch.run("pull detr-resnet-50").refused(&["wrong checksum"]);
    assert_eq!(server.state().sent, BYTES);
    assert!(cached(&scratch).is_empty());
}

/// Serves one SOCKS5 connection, and sends it to `server` whatever it asked for.
fn relay(listener: &TcpListener, server: &Server) -> std::io::Result<()> {
    let (mut client, _) = listener.accept()?;
    for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        _ = client.read(&mut [0; 300])?;
        client.write_all(reply)?;
    }
    let mut far = TcpStream::connect(server.url.trim_start_matches("http://"))?;
    let (mut from, mut to) = (client.try_clone()?, far.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    std::io::copy(&mut far, &mut client).map(drop)
}

#[test]
fn a_socks_proxy_is_used() {
    let (server, listener) =
        (Arc::new(Server::start(Files::new())), TcpListener::bind("127.0.0.1:0").unwrap());
    let (proxy, behind) = (format!("socks5://{}", listener.local_addr().unwrap()), server.clone());
    std::thread::spawn(move || relay(&listener, &behind));
    // Nothing listens at the bucket's own address, so only the proxy can bring this answer.
    finish(Scratch::new().command("pull resnet-640").env("ALL_PROXY", proxy).env("NO_PROXY", ""))
        .refused(&["404"]);
    assert_eq!(server.state().requests.len(), 1);
}
