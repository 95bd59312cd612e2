//! A loopback server with the bucket's layout, and a writer for the checkpoints that it serves.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use prost::encoding::encode_varint;

use super::standin::StandIn;

pub type Files = HashMap<String, Arc<Vec<u8>>>;

#[derive(Default)]
pub struct State {
    pub files: Files,
    pub ignores_range: bool,
    /// Bytes to send on each of the next large responses before hanging up.
    pub drops: Vec<usize>,
    /// After this many bytes in all, it hangs up and answers 403 from then on.
    pub budget: Option<usize>,
    /// Requests to answer with 503.
    pub outages: usize,
    pub requests: Vec<String>,
    pub sent: usize,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start(files: Files) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new(State { files, ..State::default() })),
        };
        let state = Arc::downgrade(&server.state);
        std::thread::spawn(move || {
            for (stream, state) in
                listener.incoming().flatten().map_while(|stream| Some((stream, state.upgrade()?)))
            {
                std::thread::spawn(move || answer(stream, &state));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let request: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut state = state.lock().unwrap();
    state.requests.push(request.join("\n"));
    let file = state.files.get(&request[0].split(' ').nth(1).unwrap()[1..]).cloned();
    let refusal = if state.budget == Some(0) {
        403
    } else if state.outages > 0 {
        503
    } else {
        404
    };
    let Some(file) = file.filter(|_| refusal == 404) else {
        state.outages = state.outages.saturating_sub(1);
        return write!(stream, "HTTP/1.1 {refusal} No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    };

    let range = request.iter().find_map(|line| {
        let (first, last) = line.strip_prefix("range: bytes=")?.split_once('-')?;
        Some((first.parse::<usize>().ok()?, last.parse::<usize>().ok()?.min(file.len() - 1)))
    });
    let (status, body) = match range.filter(|_| !state.ignores_range) {
        Some((first, last)) => (
            format!("206 Partial\r\nContent-Range: bytes {first}-{last}/{}", file.len()),
            &file[first..=last],
        ),
        None => ("200 OK".to_owned(), &file[..]),
    };
    let dropped = if body.len() > 1 << 20 { state.drops.pop() } else { None };
    let length = [Some(body.len()), dropped, state.budget].into_iter().flatten().min().unwrap();
    state.budget = state.budget.map(|budget| budget - length);
    state.sent += length;
    drop(state);
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
    stream.write_all(&body[..length])
}

/// As TensorFlow stores a checksum.
fn masked_checksum(bytes: &[u8]) -> u32 {
    super::checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn varints(numbers: &[usize]) -> Vec<u8> {
    let mut bytes = vec![];
    numbers.iter().for_each(|&number| encode_varint(number as u64, &mut bytes));
    bytes
}

/// Appends a table block, and returns its handle.
fn block(file: &mut Vec<u8>, entries: &[(String, Vec<u8>)]) -> Vec<u8> {
    let start = file.len();
    for (key, value) in entries {
        file.extend([&varints(&[0, key.len(), value.len()])[..], key.as_bytes(), value].concat());
    }
    file.extend([0, 0, 0, 0, 1, 0, 0, 0, 0]);
    let handle = varints(&[start, file.len() - start - 1]);
    file.extend(masked_checksum(&file[start..]).to_le_bytes());
    handle
}

/// Bytes of stand-in optimizer state in each of three places in the data file.
pub const SLOT_BYTES: usize = 8 << 20;

/// A full-size checkpoint as the bucket would hold it under `folder`, with no config.
pub fn checkpoint(name: &str, folder: &str) -> Files {
    let (weights, mut data) = (StandIn::open(name), vec![]);
    let mut entries = vec![(String::new(), vec![8, 1])];
    let mut add = |key: String, shape: &[usize], bytes: &[u8]| {
        let sides = shape
            .iter()
            .flat_map(|&side| [varints(&[18, varints(&[8, side]).len()]), varints(&[8, side])].concat())
            .collect::<Vec<_>>();
        let place = varints(&[32, data.len(), 40, bytes.len(), 53]);
        let entry =
            [&varints(&[8, 1, 18, sides.len()])[..], &sides, &place, &masked_checksum(bytes).to_le_bytes()]
                .concat();
        entries.push((format!("model/{key}/.ATTRIBUTES/VARIABLE_VALUE"), entry));
        data.extend_from_slice(bytes);
    };
    for (index, (key, row)) in weights.0.iter().enumerate() {
        if index % weights.0.len().div_ceil(3) == 0 {
            add(format!("{key}/.OPTIMIZER_SLOT/optimizer/m"), &[SLOT_BYTES / 4], &vec![0xff; SLOT_BYTES]);
        }
        add(key.clone(), &row.shape, bytemuck::cast_slice(&row.values()));
    }

    let mut index = vec![];
    entries.sort();
    let blocks: Vec<_> = entries
        .chunks(100)
        .map(|entries| (entries[entries.len() - 1].0.clone(), block(&mut index, entries)))
        .collect();
    let mut footer = [block(&mut index, &[]), block(&mut index, &blocks)].concat();
    footer.resize(40, 0);
    index.extend([&footer[..], &0xdb47_7524_8b80_fb57_u64.to_le_bytes()].concat());

    let state = b"model_checkpoint_path: \"/trainer/run/ckpt-74844\"\n".to_vec();
    let files =
        [("checkpoint", state), ("ckpt-74844.index", index), ("ckpt-74844.data-00000-of-00001", data)];
    files.into_iter().map(|(name, bytes)| (format!("{folder}/{name}"), Arc::new(bytes))).collect()
}
