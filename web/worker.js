// Runs the engine away from the page's thread.
import init, { Demo } from "./engine/pix2seq_wgpu.js";

let demo;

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
  async start(device) {
    await init({ module_or_path: await download("engine/pix2seq_wgpu_bg.wasm") });
    demo = await Demo.start(device === "auto" && !navigator.gpu ? "cpu" : device);
    return JSON.parse(demo.describe());
  },
  async open(file) {
    demo.open(file && new Uint8Array(await file.arrayBuffer()));
    return JSON.parse(demo.describe());
  },
  async predict({ data, width, height }, options) {
    return JSON.parse(await demo.predict(new Uint8Array(data.buffer), width, height, JSON.stringify(options)));
  },
  async heat(position) {
    const layer = await demo.heat(position);
    const pixels = new ImageData(new Uint8ClampedArray(layer.rgba), layer.width);
    layer.free();
    return pixels;
  },
};

// The engine throws its own errors as JSON. A trap, as when memory runs out, leaves it in no state to go on.
function describe(error) {
  if (typeof error === "string") return JSON.parse(error);
  const isFault = error instanceof WebAssembly.RuntimeError;
  return { message: isFault ? "the engine stopped, perhaps for lack of memory" : error.message, isFault };
}

onmessage = async ({ data: { name, values }, ports: [reply] }) => {
  const fail = (error) => reply.postMessage({ error: describe(error) });
  // A trap in an async call is thrown from the event loop, and that call never returns.
  self.onerror = (_message, _script, _line, _column, error) => {
    fail(error);
    return true;
  };
  self.onunhandledrejection = ({ reason }) => fail(reason);
  await handlers[name](...values).then((result) => reply.postMessage({ result }), fail);
};
