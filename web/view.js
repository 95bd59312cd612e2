// Draws the page from the state. Names and errors only ever go in as text.
import { element, html, reuse, say, whenChanged } from "./dom.js";
import { drawResult } from "./results.js";
import { MOST_SHAPES, hasOverlap, paint } from "./scene.js";
import { hasChosenModel, isUpToDate, lacksHeat, relevantResult, shownTasks } from "./state.js";

export function draw(state) {
  document.body.dataset.state = phase(state);
  document.body.classList.toggle("late", state.isLate && phase(state) === "running");
  document.body.classList.toggle("outdated", !isUpToDate(state));
  say("error", state.error);
  drawScene(state.scene);
  drawPictureControls(state);
  drawSettings(state);
  drawEngine(state);
  drawResult(state);
}

function phase(state) {
  if (state.isBroken) return "failed";
  if (!hasChosenModel(state)) return "loading";
  return isUpToDate(state) && !lacksHeat(state) ? "ready" : "running";
}

// Each shape has a handle over it. Only those take touches, so a swipe anywhere else scrolls the page.
const drawScene = whenChanged((scene) => {
  const { width, height } = scene.backdrop;
  paint(element("scene").getContext("2d"), scene);
  element("stage").style.setProperty("--aspect", width / height);
  reuse(element("handles"), scene.shapes, () => html("button"), (handle, { kind, x, y, size }) => {
    Object.assign(handle, { className: kind, ariaLabel: `A ${kind}. Arrow keys move it, and Delete removes it.` });
    const sides = { left: (x - size / 2) / width, top: (y - size / 2) / height, width: size / width, height: size / height };
    for (const [side, share] of Object.entries(sides)) handle.style[side] = `${100 * share}%`;
  });
});

function drawPictureControls({ scene, camera }) {
  const { backdrop, shapes, selected } = scene;
  const isFull = shapes.length >= MOST_SHAPES;
  for (const button of document.querySelectorAll("[data-add]")) button.disabled = isFull || camera !== null;
  element("remove").disabled = shapes.length === 0;
  element("remove").title = shapes.length > 0 ? `Remove the ${shapes[selected].kind} that was last added or moved` : "";
  element("camera").ariaPressed = String(camera !== null);

  const invitation = `${shapes.length > 0 ? "Drag the" : "Add some"} shapes, or drop in a picture.`;
  const filming = backdrop.pixels ? "Live from the camera. Press Camera again to hold a frame." : "Waiting for the camera…";
  say("picture-name", camera ? filming : backdrop.name || invitation);
  const limit = "Five shapes is the most that the built-in model was trained on. Remove one to add another.";
  const overlap = "These shapes overlap. The built-in model was trained on shapes that hardly do, and may get them wrong.";
  say("advice", [isFull && limit, hasOverlap(scene) && overlap].filter(Boolean).join(" "));
}

function drawSettings(state) {
  const { model, threshold } = state;
  const tasks = shownTasks(state);
  element("threshold").value = threshold;
  element("threshold-value").value = threshold.toFixed(2);
  for (const box of element("tasks").elements) {
    box.checked = tasks.includes(box.value);
    box.disabled = model !== null && !model.tasks.includes(box.value);
  }
  say("task-note", model && tasks.includes("keypoints") ? `Only the ${model.posedClass} class has keypoints.` : "");
}

function drawEngine(state) {
  const { model, choice, progress, whyCpu } = state;
  say("loading-text", model ? `Opening ${choice.file?.name ?? "the built-in model"}` : `${whyCpu ? "Restarting" : "Loading"} the engine`);
  if (!model && progress > 0 && progress < 1) element("progress").value = progress;
  else element("progress").removeAttribute("value");

  const isOpen = hasChosenModel(state);
  say("model-name", `${choice.file?.name ?? "shapes"}${isOpen ? ` (${model.family})` : ""}`);
  say("model-note", choice.file ? "" : "Built in. It knows only triangles, circles and squares.");
  element("built-in").hidden = !choice.file;
  say("status", isOpen ? status(model, relevantResult(state), whyCpu) : "");
}

function status({ gpu, storage }, result, whyCpu) {
  const time = result?.milliseconds ? `${Math.round(result.milliseconds)} ms on` : "On";
  const device = gpu ?? `the CPU (WebAssembly SIMD${whyCpu ? `, since ${whyCpu}` : ""})`;
  const passes = result?.passes ? `. ${result.tokens.length} tokens in ${result.passes} passes` : "";
  return `${time} ${device}, ${storage}${passes}.`;
}
