// Draws the result: objects and attention over the picture, and the tokens beside it.
import { element, html, reuse, say, svg, whenChanged } from "./dom.js";
import { lacksHeat, neededTasks, relevantResult, shownTasks } from "./state.js";

const FIELDS = ["ymin", "xmin", "ymax", "xmax", "class"];
const COLOURS = ["#ff8a65", "#4fc3f7", "#ffb62e", "#6fd675", "#f48fb1", "#4de2d0", "#cea5ff", "#d4eb57", "#9fb2ff"];
const INVITATION = "Point at a token, or tap it, to see where the model looked as it wrote it.";
const ABOUT_TOKENS =
  "Five tokens make an object: four coordinates, counted in bins, and a class. The list has a fixed length, and “noise” " +
  "marks its spare rows. Those can hold anything, such as “pad”, the filler token, or “#303”, a token that means nothing " +
  "in a box.";
const ABOUT_DETR = "DETR predicts its boxes all at once, and writes no tokens.";

export function drawResult(state) {
  const { model, threshold, heat, isLate } = state;
  const [result, tasks] = [relevantResult(state), shownTasks(state)];
  const listed = neededTasks(state).includes("detect") ? result : null;
  const pointed = listed?.tokens[state.pointed] ? state.pointed : null;
  const litGroup = pointed === null ? null : Math.floor(pointed / FIELDS.length);

  element("stage").dataset.tasks = tasks.join(" ");
  drawObjects(listed, threshold, litGroup);
  drawTokens(listed, threshold, pointed, litGroup);
  // The last token's map stays for the moment that the next one takes, or the picture would flash between them.
  drawHeat(pointed !== null && heat?.result === listed && !(isLate && lacksHeat(state)) ? heat.pixels : null);
  say("caption", (tasks.includes("caption") && result?.caption) || "");
  say("reading", pointed !== null ? reading(listed.tokens[pointed], pointed) : listed?.tokens.length ? INVITATION : "");
  element("reading").classList.toggle("hint", pointed === null);
  say("explanation", model?.writesTokens === false ? ABOUT_DETR : ABOUT_TOKENS);
}

function reading({ text, probability }, position) {
  return `${FIELDS[position % FIELDS.length]} = ${text}, with probability ${probability.toFixed(2)}. The model looked most where the picture is brightest.`;
}

const colourOf = (object) => COLOURS[object.class_id % COLOURS.length];

const drawObjects = whenChanged((result, threshold, litGroup) => {
  const shown = (result?.objects ?? []).filter(({ score, group }) => score >= threshold || group === litGroup);
  // Worst first, so that the best ends on top.
  const figures = shown.reverse().map((object) => {
    const parts = figure(object, result.scene.backdrop);
    for (const part of parts) {
      part.style.setProperty("--colour", colourOf(object));
      part.classList.toggle("lit", object.group === litGroup);
    }
    return parts;
  });
  element("stage").classList.toggle("pointing", litGroup !== null);
  if (result) element("overlay").setAttribute("viewBox", `0 0 ${result.scene.backdrop.width} ${result.scene.backdrop.height}`);
  element("overlay").replaceChildren(...figures.map(([group]) => group));
  element("labels").replaceChildren(...figures.map(([, label]) => label));
});

function figure(object, { width, height }) {
  const [x0, y0, x1, y1] = object.box;
  const group = svg("g", {});
  group.append(
    svg("path", { class: "mask", d: object.mask }),
    svg("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0 }),
    svg("path", { class: "skeleton", d: object.skeleton }),
    ...object.keypoints.map(({ x, y }) => svg("circle", { cx: x, cy: y, r: Math.max(width, height) / 130 })),
  );
  const label = html("span", "label", `${object.label} ${object.score.toFixed(2)}`);
  label.style.setProperty("--left", `${(100 * x0) / width}%`);
  label.style.setProperty("--length", `${label.textContent.length}ch`);
  label.style.setProperty("--top", `${(100 * y0) / height}%`);
  return [group, label];
}

const drawTokens = whenChanged((result, threshold, pointed, litGroup) => {
  const tokens = result?.tokens ?? [];
  const objects = new Map(result?.objects.map((object) => [object.group, object]));
  const starts = Array.from({ length: Math.ceil(tokens.length / FIELDS.length) }, (_, group) => group * FIELDS.length);
  element("sequence").hidden = tokens.length === 0;
  reuse(element("groups"), starts, () => Object.assign(html("li", "group"), { tabIndex: 0 }), (row, start, group) => {
    const object = objects.get(group);
    const cells = tokens.slice(start, start + FIELDS.length);
    if (object) cells.push({ kind: "score", text: object.score.toFixed(2) });
    row.classList.toggle("below", !(object?.score >= threshold));
    row.classList.toggle("lit", group === litGroup);
    row.style.setProperty("--colour", object ? colourOf(object) : "var(--quiet)");
    // The row and its score stand for its last token, the class.
    row.dataset.position = Math.min(start + FIELDS.length, tokens.length) - 1;
    reuse(row, cells, () => html("span"), (cell, { id = "", kind, text }, offset) => {
      const position = Math.min(start + offset, row.dataset.position);
      Object.assign(cell, { className: kind, textContent: text });
      Object.assign(cell.dataset, { token: id, position });
      cell.classList.toggle("pointed", position === pointed && kind !== "score");
    });
  });
});

const drawHeat = whenChanged((pixels) => {
  const canvas = Object.assign(element("heat"), { hidden: !pixels });
  if (pixels) Object.assign(canvas, { width: pixels.width, height: pixels.height }).getContext("2d").putImageData(pixels, 0, 0);
});
