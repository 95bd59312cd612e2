// Shows a result: boxes over the picture, and the tokens beside it. Names only ever go in as text.

const COLOURS = ["#ff8a65", "#4fc3f7", "#ffb62e", "#6fd675", "#f48fb1", "#4de2d0", "#cea5ff", "#d4eb57", "#9fb2ff"];
const element = (id) => document.getElementById(id);

// The elements of each object, and the score below which they fade or hide.
let shown = [];

function html(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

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

function row(tokens) {
  const item = html("li", "group");
  for (const { id, kind, text } of tokens) {
    item.append(Object.assign(html("span", kind, text), { title: `token ${id}` }));
    item.lastChild.dataset.token = id;
  }
  return item;
}

// Pointing at an object's tokens lights all of its parts.
function link(item, object, parts) {
  item.append(html("span", "score", object.score.toFixed(2)));
  item.tabIndex = 0;
  for (const [event, lit] of Object.entries({ pointerenter: true, focus: true, pointerleave: false, blur: false })) {
    item.addEventListener(event, () => parts.forEach((part) => part.classList.toggle("lit", lit)));
  }
}

export function show({ objects, groups, caption }, size) {
  const rows = groups.map(row);
  const figures = objects.map((object) => figure(object, size));
  shown = objects.map((object, index) => {
    const item = rows[object.group];
    const parts = item ? [...figures[index], item] : figures[index];
    for (const part of parts) part.style.setProperty("--colour", COLOURS[object.class_id % COLOURS.length]);
    if (item) link(item, object, parts);
    return { score: object.score, parts };
  });
  for (const item of rows) item.classList.add("below");

  element("overlay").setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
  element("overlay").replaceChildren(...figures.map(([group]) => group).reverse());
  element("labels").replaceChildren(...figures.map(([, label]) => label).reverse());
  element("groups").replaceChildren(...rows);
  element("sequence").hidden = rows.length === 0;
  Object.assign(element("caption"), { textContent: caption, hidden: caption === null });
}

export function applyThreshold(threshold) {
  for (const { score, parts } of shown) parts.forEach((part) => part.classList.toggle("below", score < threshold));
}
