// Everything that the page knows. Controls only change this, `view.js` draws it, and `runner.js` brings its result up to
// date. Its values are replaced and never changed, so comparing two by identity tells whether anything is new.
import { FIRST_SCENE } from "./scene.js";

// The model reports objects down to this score, which is the slider's lowest, so that moving the slider needs no run.
export const LEAST_SCORE = 0.05;

export let state = {
  // What the visitor has asked for.
  scene: FIRST_SCENE,
  camera: null,
  choice: { file: null }, // A model's file, or none for the built-in one.
  tasks: ["detect", "caption"], // Those that one model lacks stay here, for the next.
  threshold: 0.5,
  pointed: null, // The position of a token.

  // What the engine has made of that.
  model: null, // The open model's description, with the `choice` that it answers.
  result: null, // With the `model`, `scene` and `tasks` that it answers.
  heat: null, // An attention map's pixels, with the `result` and the token's `position`.
  progress: 0, // Of the engine's download.
  isLate: false, // Whether the engine's work has taken long enough to notice.
  whyCpu: "", // What made it give up on the GPU.
  isBroken: false, // Whether it cannot run at all.
  error: "",
};

const listeners = [];

export function onUpdate(listener) {
  listeners.push(listener);
  listener();
}

export function update(changes) {
  state = { ...state, ...changes };
  listeners.forEach((listener) => listener());
}

// The visitor has moved on, so the last error goes, unless the engine is beyond use.
export function act(changes) {
  update({ error: state.isBroken ? state.error : "", ...changes });
}

export function shownTasks({ tasks, model }) {
  return tasks.filter((task) => model?.tasks.includes(task) ?? true);
}

// Masks and keypoints start from boxes, whether or not those are shown.
export function neededTasks(state) {
  const tasks = shownTasks(state);
  return tasks.some((task) => task !== "caption") ? [...new Set(["detect", ...tasks])] : tasks;
}

export function hasChosenModel({ model, choice }) {
  return model?.choice === choice;
}

// The result, if it is about this picture and from this model. Its shapes may have moved since.
export function relevantResult(state) {
  const { result, model, scene } = state;
  return hasChosenModel(state) && result?.model === model && result.scene.backdrop === scene.backdrop ? result : null;
}

export function isUpToDate(state) {
  const result = relevantResult(state);
  if (result?.scene !== state.scene) return false;
  // Switching a task off needs no run, unless that task may be why the last one failed.
  const tasks = neededTasks(state);
  return tasks.every((task) => result.tasks.includes(task)) && !(result.hasFailed && result.wishes !== state.tasks);
}

// Whether a token is pointed at whose attention map has not come yet.
export function lacksHeat(state) {
  const [{ heat, pointed }, result] = [state, relevantResult(state)];
  return Boolean(result?.tokens[pointed]) && !(heat?.result === result && heat.position === pointed);
}
