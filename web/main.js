// Turns what the visitor does into changes of the state.
import { Camera } from "./camera.js";
import { element } from "./dom.js";
import { catchUp } from "./runner.js";
import { blankScene, photoScene, withShape, withShapeAt, withoutShape } from "./scene.js";
import { act, onUpdate, relevantResult, state, update } from "./state.js";
import { draw } from "./view.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const on = (id, event, listener) => element(id).addEventListener(event, listener);

// Pictures, the camera and models.

// A picture takes time to decode, and must not replace one that was asked for after it.
let picturesAsked = 0;

function show(scene, camera = null) {
  picturesAsked++;
  act({ scene, camera, pointed: null });
}

async function openPicture(file) {
  const turn = ++picturesAsked;
  try {
    const photo = await createImageBitmap(file);
    if (turn === picturesAsked) show(photoScene(photo, photo.width, photo.height, file.name));
    photo.close();
  } catch {
    update({ error: `Cannot open ${file.name}: this browser cannot read it as a picture.` });
  }
}

async function toggleCamera() {
  if (state.camera) return act({ camera: null });
  const [camera, before] = [new Camera(element("video")), state.scene];
  show(blankScene(), camera);
  const reason = await camera.run();
  const scene = state.scene.backdrop.pixels ? state.scene : before;
  if (state.camera === camera) update({ camera: null, scene, error: `Cannot use the camera: ${reason}.` });
}

// However a camera leaves the state, it is switched off.
let runningCamera = null;
onUpdate(() => {
  if (runningCamera !== state.camera) runningCamera?.stop();
  runningCamera = state.camera;
});

const openModel = (file) => act({ choice: { file }, pointed: null });

for (const [id, open] of Object.entries({ "picture-file": openPicture, "model-file": openModel })) {
  on(id, "change", ({ target }) => {
    if (target.files[0]) open(target.files[0]);
    target.value = "";
  });
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  for (const file of event.dataTransfer.files) (/\.safetensors$/i.test(file.name) ? openModel : openPicture)(file);
});
on("clear", "click", () => show(blankScene()));
on("camera", "click", toggleCamera);
on("built-in", "click", () => openModel(null));

// Shapes.

const indexOf = (handle) => [...element("handles").children].indexOf(handle);
// The shape that is being dragged, and where the drag began.
let held = null;

for (const button of document.querySelectorAll("[data-add]")) {
  button.addEventListener("click", () => act({ scene: withShape(state.scene, button.dataset.add) }));
}
on("remove", "click", () => act({ scene: withoutShape(state.scene, state.scene.selected) }));
on("handles", "pointerdown", ({ target, pointerId, pageX, pageY, button }) => {
  if (button !== 0) return;
  const { x, y } = state.scene.shapes[indexOf(target)];
  held = { pointerId, x, y, pageX, pageY };
  target.setPointerCapture(pointerId);
  act({ scene: withShapeAt(state.scene, indexOf(target), x, y) });
});
on("handles", "pointermove", ({ target, pointerId, pageX, pageY }) => {
  if (held?.pointerId !== pointerId || !target.hasPointerCapture(pointerId)) return;
  const scale = state.scene.backdrop.width / element("scene").clientWidth;
  const [x, y] = [held.x + scale * (pageX - held.pageX), held.y + scale * (pageY - held.pageY)];
  act({ scene: withShapeAt(state.scene, indexOf(target), x, y) });
});
on("handles", "keydown", (event) => {
  const [{ scene }, index] = [state, indexOf(event.target)];
  if (["Delete", "Backspace"].includes(event.key)) act({ scene: withoutShape(scene, index) });
  if (!(event.key in ARROWS)) return;
  event.preventDefault();
  const [across, down] = ARROWS[event.key].map((sign) => (sign * scene.backdrop.width) / 40);
  act({ scene: withShapeAt(scene, index, scene.shapes[index].x + across, scene.shapes[index].y + down) });
});

// Tokens. A mouse points by hovering, a finger by tapping, and a keyboard with Tab and the arrow keys.

const positionOf = ({ dataset }) => ("position" in dataset ? Number(dataset.position) : null);
const point = (pointed) => update({ pointed });

on("groups", "pointerover", ({ target, pointerType }) => {
  // The gaps between tokens change nothing, or the map would flash on the way from one to the next.
  if (pointerType === "mouse" && target.matches("span")) point(positionOf(target));
});
on("groups", "pointerleave", ({ pointerType }) => pointerType === "mouse" && point(null));
on("groups", "pointerup", ({ target, pointerType }) => {
  if (pointerType !== "mouse") point(state.pointed === positionOf(target) ? null : positionOf(target));
});
on("groups", "focusin", ({ target }) => target.matches(":focus-visible") && point(positionOf(target)));
on("groups", "focusout", ({ relatedTarget }) => element("groups").contains(relatedTarget) || point(null));
on("groups", "keydown", (event) => {
  const next = (state.pointed ?? positionOf(event.target)) + ARROWS[event.key]?.[0];
  if (relevantResult(state)?.tokens[next]) point(next);
});

// Settings.

on("threshold", "input", ({ target }) => update({ threshold: target.valueAsNumber }));
on("tasks", "change", ({ target: { value, checked } }) => {
  act({ tasks: checked ? [...state.tasks, value] : state.tasks.filter((task) => task !== value) });
});

onUpdate(() => draw(state));
onUpdate(catchUp);
