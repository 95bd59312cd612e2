// A scene is a backdrop, which is blank or a photo, with shapes on it. One is `selected`: the last added or touched.

// The built-in model was trained on up to five shapes that hardly overlap.
export const MOST_SHAPES = 5;
// The share of the smaller shape's box that another's may cover before that counts as overlapping.
const MOST_COVERED = 0.1;
// Far above any model's input, and within every browser's canvas limits.
const LONGEST_SIDE = 2048;
const PAPER = "#fffff0";
const COLOURS = ["#e63c32", "#2346dc", "#f5d228", "#0fa05a"];

export function blankScene() {
  return { backdrop: { width: 640, height: 480, name: "", pixels: null }, shapes: [], selected: -1 };
}

export const FIRST_SCENE = {
  ...blankScene(),
  shapes: [
    { kind: "triangle", colour: COLOURS[0], x: 130, y: 130, size: 170 },
    { kind: "circle", colour: COLOURS[1], x: 505, y: 135, size: 170 },
    { kind: "square", colour: COLOURS[2], x: 320, y: 340, size: 140 },
  ],
  selected: 2,
};

const scratch = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

// `source` is a bitmap or a video, of the given size.
export function photoScene(source, fullWidth, fullHeight, name) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(fullWidth, fullHeight));
  const [width, height] = [fullWidth, fullHeight].map((side) => Math.max(1, Math.round(side * scale)));
  fill(scratch, width, height, "white");
  scratch.imageSmoothingQuality = "high";
  scratch.drawImage(source, 0, 0, width, height);
  return { ...blankScene(), backdrop: { width, height, name, pixels: scratch.getImageData(0, 0, width, height) } };
}

function fill(context, width, height, colour) {
  if (context.canvas.width !== width || context.canvas.height !== height) Object.assign(context.canvas, { width, height });
  context.fillStyle = colour;
  context.fillRect(0, 0, width, height);
}

export function paint(context, { backdrop, shapes }) {
  fill(context, backdrop.width, backdrop.height, PAPER);
  if (backdrop.pixels) context.putImageData(backdrop.pixels, 0, 0);
  for (const { kind, colour, x, y, size } of shapes) {
    const half = size / 2;
    context.beginPath();
    if (kind === "circle") context.arc(x, y, half, 0, 2 * Math.PI);
    if (kind === "square") context.rect(x - half, y - half, size, size);
    if (kind === "triangle") {
      context.moveTo(x, y - half);
      context.lineTo(x + half, y + half);
      context.lineTo(x - half, y + half);
    }
    context.fillStyle = colour;
    context.fill();
  }
}

export function pixelsOf(scene) {
  paint(scratch, scene);
  return scratch.getImageData(0, 0, scene.backdrop.width, scene.backdrop.height);
}

// The space between two shapes' boxes, across and down. It is negative where they overlap.
function gaps(a, b) {
  return ["x", "y"].map((axis) => Math.abs(a[axis] - b[axis]) - (a.size + b.size) / 2);
}

export function hasOverlap({ shapes }) {
  const covers = (a, b) => {
    const smaller = Math.min(a.size, b.size);
    const [across, down] = gaps(a, b).map((gap) => clamp(-gap / smaller, 0, 1));
    return across * down > MOST_COVERED;
  };
  return shapes.some((shape, index) => shapes.slice(0, index).some((other) => covers(shape, other)));
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

// The new shape goes where it has most room, and is smaller if it would otherwise touch another.
export function withShape(scene, kind) {
  const { backdrop, shapes } = scene;
  const colour = COLOURS.find((colour) => shapes.every((shape) => shape.colour !== colour)) ?? COLOURS[0];
  const room = (shape) => Math.min(...shapes.map((other) => Math.max(...gaps(shape, other))));
  const steps = [4, 3, 5, 2, 6, 1, 7, 0, 8].map((step) => step / 8);
  const tries = [0.28, 0.24, 0.2].map((share) => {
    const size = share * Math.min(backdrop.width, backdrop.height);
    const along = (side, step) => 0.65 * size + step * (side - 1.3 * size);
    const at = (across, down) => ({ kind, colour, size, x: along(backdrop.width, across), y: along(backdrop.height, down) });
    const places = steps.flatMap((down) => steps.map((across) => at(across, down)));
    return places.reduce((best, next) => (room(next) > room(best) ? next : best));
  });
  const shape = tries.find((shape) => room(shape) > 0) ?? tries.at(-1);
  return { ...scene, shapes: [...shapes, shape], selected: shapes.length };
}

export function withoutShape(scene, index) {
  return { ...scene, shapes: scene.shapes.toSpliced(index, 1), selected: scene.shapes.length - 2 };
}

// The shape stays wholly in the picture.
export function withShapeAt(scene, index, x, y) {
  const { backdrop, shapes } = scene;
  const half = shapes[index].size / 2;
  const place = { x: clamp(x, half, backdrop.width - half), y: clamp(y, half, backdrop.height - half) };
  return { ...scene, shapes: shapes.with(index, { ...shapes[index], ...place }), selected: index };
}
