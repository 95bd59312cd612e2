// Small helpers for drawing into the page.

export const element = (id) => document.getElementById(id);

export function html(tag, className = "", textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

export function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// Sets an element's text, and hides it when there is none. A screen reader would repeat text that was set again.
export function say(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
  element(id).hidden = !text;
}

// Gives `parent` a child for each item. Children are kept, so that one under the pointer or with the focus stays so.
export function reuse(parent, items, create, fill) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  items.forEach((item, index) => fill(parent.children[index] ?? parent.appendChild(create()), item, index));
}

// `draw`, skipped when its arguments are those of the last call.
export function whenChanged(draw) {
  let last = [];
  return (...values) => {
    if (values.some((value, index) => value !== last[index])) draw(...values);
    last = values;
  };
}
