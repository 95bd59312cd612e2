// The picture: an optional photo, and shapes that can be added and dragged.

const WIDTH = 640;
const HEIGHT = 480;
// Far above any model's input, and within every browser's canvas limits.
const LONGEST_SIDE = 2048;
const PAPER = "#fffff0";
const [RED, GREEN, BLUE, YELLOW] = ["#e63c32", "#0fa05a", "#2346dc", "#f5d228"];

function outline({ kind, x, y, size }) {
  const path = new Path2D();
  const half = size / 2;
  if (kind === "circle") path.arc(x, y, half, 0, 2 * Math.PI);
  if (kind === "square") path.rect(x - half, y - half, size, size);
  if (kind === "triangle") {
    path.moveTo(x, y - half);
    path.lineTo(x + half, y + half);
    path.lineTo(x - half, y + half);
  }
  return path;
}

export class Scene {
  #photo = null;
  #held = null;
  #shapes = [
    { kind: "triangle", colour: RED, x: 150, y: 160, size: 175 },
    { kind: "circle", colour: BLUE, x: 490, y: 150, size: 180 },
    { kind: "square", colour: YELLOW, x: 320, y: 350, size: 150 },
  ];

  constructor(canvas, onChange) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { willReadFrequently: true });
    this.onChange = onChange;
    canvas.addEventListener("pointerdown", (event) => this.#grab(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.addEventListener("lostpointercapture", () => (this.#held = null));
    this.#resize(WIDTH, HEIGHT);
  }

  pixels() {
    return this.context.getImageData(0, 0, this.canvas.width, this.canvas.height);
  }

  // Of a grid of places, the one farthest from the other shapes.
  add(kind) {
    const { width, height } = this.canvas;
    const size = Math.min(width, height) * 0.28;
    const along = (side, step) => 0.65 * size + (step / 6) * (side - 1.3 * size);
    const cell = (_, index) => ({ x: along(width, index % 7), y: along(height, Math.floor(index / 7)) });
    const room = ({ x, y }) => Math.min(...this.#shapes.map((other) => Math.hypot(other.x - x, other.y - y)));
    const place = Array.from({ length: 49 }, cell).reduce((best, next) => (room(next) > room(best) ? next : best));
    this.#shapes.push({ kind, size, colour: [RED, BLUE, YELLOW, GREEN][this.#shapes.length % 4], ...place });
    this.#changed();
  }

  // With no photo, a blank sheet.
  reset(photo = null) {
    this.#photo?.close();
    [this.#photo, this.#shapes] = [photo, []];
    const { width, height } = photo ?? { width: WIDTH, height: HEIGHT };
    const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
    this.#resize(Math.ceil(width * scale), Math.ceil(height * scale));
    this.onChange();
  }

  #resize(width, height) {
    Object.assign(this.canvas, { width, height });
    this.canvas.parentElement.style.setProperty("--aspect", width / height);
    this.#paint();
  }

  #paint() {
    const { context, canvas } = this;
    context.fillStyle = this.#photo ? "white" : PAPER;
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.imageSmoothingQuality = "high";
    if (this.#photo) context.drawImage(this.#photo, 0, 0, canvas.width, canvas.height);
    for (const shape of this.#shapes) {
      context.fillStyle = shape.colour;
      context.fill(outline(shape));
    }
  }

  #changed() {
    this.#paint();
    this.onChange();
  }

  #locate(event) {
    const scale = this.canvas.width / this.canvas.clientWidth;
    const [x, y] = [event.offsetX * scale, event.offsetY * scale];
    return { x, y, shape: this.#shapes.findLast((shape) => this.context.isPointInPath(outline(shape), x, y)) };
  }

  #grab(event) {
    const { x, y, shape } = this.#locate(event);
    if (!shape) return;
    this.#held = { shape, dx: shape.x - x, dy: shape.y - y };
    this.canvas.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const { x, y, shape } = this.#locate(event);
    this.canvas.style.cursor = this.#held ? "grabbing" : shape ? "grab" : "";
    if (!this.#held) return;
    this.#held.shape.x = Math.max(0, Math.min(this.canvas.width, x + this.#held.dx));
    this.#held.shape.y = Math.max(0, Math.min(this.canvas.height, y + this.#held.dy));
    this.#changed();
  }
}
