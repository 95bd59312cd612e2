// Connects the controls to the engine's worker.
import { applyThreshold, show } from "./results.js";
import { Scene } from "./scene.js";

const NO_WEBGPU =
  "This browser has no WebGPU, which the demo needs. Use a current Chrome, Edge, Firefox or Safari " +
  "with hardware acceleration on, at an https or localhost address.";
const NOTHING = { objects: [], groups: [], caption: null };

const element = (id) => document.getElementById(id);
const taskBoxes = [...element("tasks").querySelectorAll("input")];
const scene = new Scene(element("scene"), run);
let worker;
let model = null;
let running = false;
let outdated = false;

function ask(name, ...values) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ name, values }, [port2]);
  return new Promise((resolve, reject) => {
    worker.onerror = (event) => reject(new Error(event.message ?? "the engine did not load"));
    port1.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
  });
}

function report(message) {
  Object.assign(element("error"), { textContent: message, hidden: !message });
  if (message) element("error").scrollIntoView({ block: "nearest" });
}

function busy(text, progress) {
  document.body.dataset.state = "loading";
  element("loading-text").textContent = text;
  if (progress < 1) element("progress").value = progress;
  else element("progress").removeAttribute("value");
}

function threshold() {
  const value = element("threshold").valueAsNumber;
  element("threshold-value").value = value.toFixed(2);
  applyThreshold(value);
}

// Changes that arrive during a run cost one more run, however many they are.
async function run() {
  outdated = true;
  if (running || !model) return;
  running = true;
  if (document.body.dataset.state !== "loading") document.body.dataset.state = "running";
  while (outdated) {
    outdated = false;
    const tasks = taskBoxes.filter((box) => box.checked).map((box) => box.value);
    const [pixels, start] = [scene.pixels(), performance.now()];
    // Everything that the slider could show is fetched now, so that moving it needs no run.
    const options = { tasks, greedy: true, confidence: Number(element("threshold").min) };
    try {
      show(tasks.length > 0 ? await ask("predict", pixels, options) : NOTHING, pixels);
      element("status").textContent = `${Math.round(performance.now() - start)} ms on ${model.device}, ${model.storage}`;
    } catch (error) {
      show(NOTHING, pixels);
      report(`The model did not run: ${error.message}`);
    }
    threshold();
  }
  running = false;
  document.body.dataset.state = "ready";
}

function adopt(description, file) {
  model = description;
  element("model-name").textContent = `${file?.name ?? "shapes"} (${model.family})`;
  element("model-note").textContent = file ? "" : "Built in. It knows only triangles, circles and squares.";
  element("built-in").hidden = !file;
  element("explanation").textContent =
    model.family === "DETR"
      ? "DETR predicts its boxes all at once, and writes no tokens."
      : "Five tokens make an object, and noise fills out the list. Point at a row to see its box.";
  for (const box of taskBoxes) {
    box.disabled = !model.tasks.includes(box.value);
    box.checked = !box.disabled && (box.checked || box.value === model.tasks[0]);
  }
  busy("Compiling shaders");
  run();
}

async function openModel(file) {
  if (!model) return;
  report("");
  busy("Checking the model");
  try {
    adopt(await ask("open", file), file);
  } catch (error) {
    document.body.dataset.state = "ready";
    report(`Cannot open ${file?.name}: ${error.message}`);
  }
}

async function openPicture(file) {
  try {
    scene.reset(await createImageBitmap(file));
    element("picture-name").textContent = file.name;
    if (model) report("");
  } catch {
    report(`Cannot open ${file.name}: this browser cannot read it as a picture.`);
  }
}

function onFile(id, open) {
  element(id).addEventListener("change", ({ target }) => {
    if (target.files[0]) open(target.files[0]);
    target.value = "";
  });
}

onFile("picture-file", openPicture);
onFile("model-file", openModel);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  for (const file of event.dataTransfer.files) (/\.safetensors$/i.test(file.name) ? openModel : openPicture)(file);
});
for (const button of document.querySelectorAll("[data-add]")) {
  button.addEventListener("click", () => scene.add(button.dataset.add));
}
element("clear").addEventListener("click", () => {
  element("picture-name").textContent = "Add some shapes, or drop in a picture.";
  scene.reset();
});
element("built-in").addEventListener("click", () => openModel());
element("tasks").addEventListener("change", run);
element("threshold").addEventListener("input", threshold);

try {
  if (!(await navigator.gpu?.requestAdapter())) throw new Error(NO_WEBGPU);
  worker = new Worker("worker.js", { type: "module" });
  worker.onmessage = ({ data }) => busy("Loading the engine", data.progress);
  adopt(await ask("start"));
} catch (error) {
  document.body.dataset.state = "failed";
  report(error.message === NO_WEBGPU ? NO_WEBGPU : `The engine did not start: ${error.message}`);
}
