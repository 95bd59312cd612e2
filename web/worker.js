// Runs the engine away from the page's thread, one request at a time.
import init, { Demo } from "./engine/pix2seq_wgpu.js";

let demo;
let queue = Promise.resolve();

async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const total = Number(response.headers.get("Content-Length"));
  let loaded = 0;
  const counter = new TransformStream({
    transform(chunk, stream) {
      loaded += chunk.length;
      postMessage({ progress: loaded / total });
      stream.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(counter)).arrayBuffer();
}

const handlers = {
  async start() {
    await init({ module_or_path: await download("engine/pix2seq_wgpu_bg.wasm") });
    demo = await Demo.start();
    return demo.describe();
  },
  async open(file) {
    demo.open(file && new Uint8Array(await file.arrayBuffer()));
    return demo.describe();
  },
  predict({ data, width, height }, options) {
    return demo.predict(new Uint8Array(data.buffer), width, height, JSON.stringify(options));
  },
};

onmessage = ({ data: { name, values }, ports: [reply] }) => {
  queue = queue
    .then(() => handlers[name](...values))
    .then((json) => reply.postMessage({ result: JSON.parse(json) }))
    .catch((error) => reply.postMessage({ error: error.message }));
};
