// Works through whatever the state lacks, one step at a time: an engine, the chosen model, a result, an attention map.
// Each step is chosen from the state as it is then, so changes during a step cost one more, however many they are.
import { Engine } from "./engine.js";
import { pixelsOf } from "./scene.js";
import { LEAST_SCORE, hasChosenModel, isUpToDate, lacksHeat, neededTasks, state, update } from "./state.js";

// Quicker work needs no sign, which would only flicker.
const LATE_MS = 150;
const NOTHING = { objects: [], tokens: [] };

let engine = null;
let device = new URLSearchParams(location.search).get("device") ?? "auto";
let gpuFaults = 0;
let isBusy = false;
// The engine gives maps only for its latest prediction, which is this one.
let latest = null;

function nextStep() {
  if (state.isBroken) return null;
  if (!engine) return start;
  if (!hasChosenModel(state)) return openModel;
  if (state.camera) return followCamera;
  if (!isUpToDate(state)) return predictScene;
  if (!lacksHeat(state)) return null;
  return state.result === latest ? addHeat : predictScene;
}

export async function catchUp() {
  // A camera that is waiting for permission or has stalled must not hold up a model.
  if (!hasChosenModel(state)) state.camera?.interrupt();
  if (isBusy) return;
  isBusy = true;
  for (let step; (step = nextStep()); ) await step().catch(recover);
  isBusy = false;
}

async function start() {
  engine = new Engine((progress) => update({ progress }));
  try {
    const description = await engine.ask("start", device);
    update({ model: { ...description, choice: state.choice.file ? { file: null } : state.choice } });
  } catch (error) {
    if (error.isFault && gpuFaults > 0 && device !== "cpu") throw error;
    update({ isBroken: true, error: `The engine did not start: ${error.message}` });
  }
}

async function openModel() {
  const { choice } = state;
  try {
    const model = { ...(await engine.ask("open", choice.file)), choice };
    const isOfUse = state.tasks.some((task) => model.tasks.includes(task));
    update({ model, tasks: isOfUse ? state.tasks : [...state.tasks, model.tasks[0]] });
  } catch (error) {
    const message = `Cannot open ${choice.file?.name ?? "the built-in model"}: ${error.message}`;
    if (state.choice === choice) update({ choice: state.model.choice, error: message });
    if (error.isFault) restart();
  }
}

function restart(changes) {
  engine.stop();
  engine = null;
  update({ model: null, progress: 0, ...changes });
}

// A GPU gets one fresh start, since one that has slept or been reset will work again. After that the CPU takes over. A
// fault there comes from the model, so the built-in one takes its place.
function recover(error) {
  const { model, choice } = state;
  if (!model || model.gpu) {
    if (++gpuFaults > 1) device = "cpu";
    return restart({ whyCpu: error.message });
  }
  const message = `${model.choice.file?.name ?? "The model"} did not run: ${error.message}`;
  if (model.choice.file) restart({ choice: choice === model.choice ? { file: null } : choice, error: message });
  else update({ isBroken: true, error: message });
}

// Waits for the engine. An error that leaves it usable is shown, and gives null.
async function attempt(name, ...values) {
  const timer = setTimeout(() => update({ isLate: true }), LATE_MS);
  const { choice } = state;
  try {
    return await engine.ask(name, ...values);
  } catch (error) {
    if (error.isFault) throw error;
    if (state.choice === choice) update({ camera: null, error: `The model did not run: ${error.message}` });
    return null;
  } finally {
    clearTimeout(timer);
  }
}

// The scene's result. A quick one comes with the map of any token that is pointed at, so that a moving picture does not
// flicker.
async function examine(scene) {
  const [{ model, tasks: wishes }, tasks, started] = [state, neededTasks(state), performance.now()];
  const found = tasks.length > 0 && (await attempt("predict", pixelsOf(scene), { tasks, greedy: true, confidence: LEAST_SCORE }));
  const milliseconds = found ? performance.now() - started : null;
  const result = { ...(found || NOTHING), model, scene, tasks, wishes, milliseconds, hasFailed: found === null };
  latest = result;
  return { result, heat: result.tokens[state.pointed] && milliseconds < LATE_MS ? await heatOf(result) : null };
}

async function heatOf(result) {
  const position = state.pointed;
  return { result, position, pixels: await attempt("heat", position) };
}

async function predictScene() {
  const { scene } = state;
  const answer = await examine(scene);
  // A slow result for shapes that have moved on stays dim.
  update({ ...answer, isLate: state.scene !== scene && answer.result.milliseconds > LATE_MS });
}

async function addHeat() {
  const heat = await heatOf(state.result);
  update({ heat, isLate: false });
}

// A frame is shown together with its result, so that the boxes fit however slow the model is.
async function followCamera() {
  const { camera } = state;
  const scene = await camera.next();
  if (!scene) return;
  const answer = await examine(scene);
  // A frame that was held meanwhile keeps its own result.
  if (state.camera !== camera) return update({ isLate: false });
  update({ ...answer, scene, isLate: false });
  if (lacksHeat(state)) await addHeat();
}
