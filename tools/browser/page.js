// Serves the built demo page on loopback, and opens it in headless Chromium.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".wasm": "application/wasm" };
// A name for the same server at which a browser offers neither WebGPU nor a camera, as it is not localhost or https.
export const INSECURE_HOST = "demo.test";
export const PHONE = { viewport: { width: 375, height: 760 }, deviceScaleFactor: 2, hasTouch: true, isMobile: true };
export const scratch = mkdtempSync(join(tmpdir(), "pix2seq-"));

const server = createServer(async (request, response) => {
  const path = join(process.env.PIX2SEQ_SITE, new URL(request.url, "http://localhost").pathname);
  const body = await readFile(path).catch(() => "");
  response.writeHead(body ? 200 : 404, { "Content-Type": TYPES[extname(path)] ?? "", "Content-Length": body.length }).end(body);
}).listen(0, "127.0.0.1");
await once(server, "listening");

// What the camera sees: a blue square, 80 pixels wide, that crosses a pale picture.
function writeFilm(path) {
  const [width, height] = [320, 240];
  const plane = (step, left, paper, blue) => {
    const values = Buffer.alloc((width * height) / step ** 2, paper);
    for (let y = 80; y < 160; y += step) values.fill(blue, ((y * width) / step + left) / step, ((y * width) / step + left + 80) / step);
    return values;
  };
  const frame = (left) => [Buffer.from("FRAME\n"), plane(1, left, 225, 82), plane(2, left, 124, 198), plane(2, left, 128, 102)];
  const frames = Array.from({ length: 25 }, (_, index) => frame(20 + 8 * index));
  writeFileSync(path, Buffer.concat([Buffer.from(`YUV4MPEG2 W${width} H${height} F15:1 Ip A1:1 C420jpeg\n`), ...frames.flat()]));
}
writeFilm(join(scratch, "film.y4m"));

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"]).toString().trim(),
  args: [
    ...["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-quic", "--no-proxy-server"],
    `--host-resolver-rules=MAP ${INSECURE_HOST} 127.0.0.1`,
    ...["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"],
    `--use-file-for-fake-video-capture=${join(scratch, "film.y4m")}`,
  ],
});
after(async () => {
  await browser.close();
  server.close();
  rmSync(scratch, { recursive: true });
});

// Runs in the page. It notes the requests to the worker, and keeps them back between `hold()` and `release()`, which
// makes the engine as slow as a test needs.
function watchWorker() {
  const send = Worker.prototype.postMessage;
  let held = null;
  window.asked = [];
  window.hold = () => (held = []);
  window.release = () => {
    held.forEach((go) => go());
    held = null;
  };
  Worker.prototype.postMessage = function (...values) {
    window.asked.push(values[0].name);
    if (held) held.push(() => send.apply(this, values));
    else send.apply(this, values);
  };
}

// Opens the page for one test, and waits for its first result unless the engine `isHeld`. When the test ends, it checks
// that nothing threw and that the page only fetched its own files.
export async function visit(test, { host = "127.0.0.1", query = "", isHeld = false, ...screen } = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, ...screen });
  const [origin, requests, faults] = [`http://${host}:${server.address().port}`, [], []];
  page.setDefaultTimeout(query.includes("gpu") ? 300_000 : 60_000);
  page.on("request", (request) => requests.push(`${request.method()} ${request.url()}`));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  test.after(async () => {
    await page.close();
    assert.ok(requests.length > 0 && requests.every((request) => request.startsWith(`GET ${origin}/`)), requests.join());
    assert.deepEqual(faults, []);
  });
  await page.addInitScript(`(${watchWorker})(); ${isHeld ? "hold()" : ""}`);
  await page.goto(`${origin}/index.html${query}`);
  if (!isHeld) await settled(page);
  return page;
}

// Waits until the page has nothing left to do, and checks that it shows no error.
export async function settled(page) {
  await page.waitForSelector("[data-state=ready], [data-state=failed]");
  assert.equal(await page.textContent("#error"), "");
}

export async function screenshot(page, name) {
  const folder = process.env.PIX2SEQ_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true });
}
