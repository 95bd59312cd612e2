// Drives the built demo page in headless Chromium, on WebGPU.
//   PIX2SEQ_SITE=FOLDER PIX2SEQ_BINARY=FILE [PIX2SEQ_SCREENSHOTS=FOLDER] node --test page.test.js
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const { PIX2SEQ_SITE: site, PIX2SEQ_BINARY: binary, PIX2SEQ_SCREENSHOTS: screenshots } = process.env;
const shapes = fileURLToPath(new URL("../../tests/fixtures/shapes", import.meta.url));
const expected = JSON.parse(readFileSync(join(shapes, "expected.json")));
const MARKUP = "<img src=x onerror=alert(1)>";
const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".wasm": "application/wasm" };

const server = createServer(async (request, response) => {
  const path = join(site, new URL(request.url, "http://localhost").pathname);
  const body = await readFile(path).catch(() => "");
  response.writeHead(body ? 200 : 404, { "Content-Type": TYPES[extname(path)] ?? "", "Content-Length": body.length }).end(body);
}).listen(0, "127.0.0.1");
await once(server, "listening");
const origin = `http://127.0.0.1:${server.address().port}`;

const scratch = mkdtempSync(join(tmpdir(), "pix2seq-"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"]).toString().trim(),
  args: ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-quic"],
});
after(async () => {
  await browser.close();
  server.close();
  rmSync(scratch, { recursive: true });
});

const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
page.setDefaultTimeout(120_000);
const [requests, faults] = [[], []];
page.on("request", (request) => requests.push(`${request.method()} ${request.url()}`));
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));

const labels = () => page.locator(".label:visible").allTextContents();
const names = async () => (await labels()).map((label) => label.slice(0, -5)).sort();

async function settled() {
  await page.waitForSelector("[data-state=ready] #status:not(:empty), #error:not([hidden])");
  assert.equal(await page.textContent("#error"), "");
}

// Does something that causes a run, and waits for its result.
async function afterRun(action) {
  await page.evaluate(() => {
    document.getElementById("status").replaceChildren();
    // An earlier error must not end the wait. Its text stays, so the page still has to clear it.
    document.getElementById("error").hidden = true;
  });
  await action();
  await settled();
}

const openScene = (file, name = file) =>
  afterRun(() => page.setInputFiles("#picture-file", { name, mimeType: "image/png", buffer: readFileSync(join(shapes, "scenes", file)) }));

test("it opens with a result, on WebGPU", async () => {
  await page.goto(`${origin}/index.html`);
  await settled();
  assert.deepEqual(await names(), ["circle", "square", "triangle"]);
  assert.match(await page.textContent("#status"), /WebGPU/);
  assert.equal(await page.locator("#groups .group").count(), 8);
});

test("shapes can be added and dragged, and a row of tokens lights its box", async () => {
  const square = page.locator("#groups .group", { hasText: "square" });
  const left = async () => {
    await square.hover();
    return Number(await page.getAttribute("#overlay .lit rect", "x"));
  };
  const [before, stage] = [await left(), await page.locator("#scene").boundingBox()];
  await afterRun(async () => {
    await page.mouse.move(stage.x + stage.width * 0.5, stage.y + stage.height * 0.73);
    await page.mouse.down();
    await page.mouse.move(stage.x + stage.width * 0.4, stage.y + stage.height * 0.76);
    await page.mouse.up();
  });
  assert.ok(Math.abs(before - 64 - (await left())) <= 11);
  await afterRun(() => page.click("[data-add=triangle]"));
  assert.deepEqual(await names(), ["circle", "square", "triangle", "triangle"]);
});

test("masks and keypoints appear, and the layout fits a phone", async () => {
  await afterRun(() => page.check("[value=keypoints]"));
  assert.equal(await page.locator("#overlay circle:visible").count(), 6);
  if (screenshots) await page.screenshot({ path: join(screenshots, "desktop.png") });
  await afterRun(() => page.check("[value=segment]"));
  assert.equal(await page.locator("#overlay .mask:visible").count(), 4);
  await page.setViewportSize({ width: 375, height: 760 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
  if (screenshots) await page.screenshot({ path: join(screenshots, "phone.png"), fullPage: true });
  await afterRun(async () => {
    await page.uncheck("[value=segment]");
    await page.uncheck("[value=keypoints]");
  });
});

test("scenes match Google's code", async () => {
  for (const file of ["03.png", "10.png", "18.png"]) {
    await openScene(file);
    const { width, height, caption, detections, tokens } = expected[file];
    const confident = detections.filter(({ score }) => score >= 0.5);
    assert.equal(await page.textContent("#caption"), caption);
    assert.equal((await labels()).length, confident.length);
    const twoBins = (2.02 * Math.max(width, height)) / 127;
    for (const [index, { box, score }] of confident.entries()) {
      const row = page.locator("#groups .group").nth(index);
      await row.hover();
      assert.equal(Number(await row.locator(".class").getAttribute("data-token")), tokens[5 * index + 4]);
      assert.ok(Math.abs(Number(await row.locator(".score").textContent()) - score) <= 0.05);
      const { x, y, w, h } = await page.$eval("#overlay .lit rect", (rect) => {
        const { x, y, width, height } = rect.getBBox();
        return { x, y, w: width, h: height };
      });
      [x, y, x + w, y + h].forEach((value, side) => assert.ok(Math.abs(value - box[side]) <= twoBins, `${file}: ${value}`));
    }
  }
});

test("the threshold needs no run", async () => {
  await page.mouse.move(0, 0);
  await page.evaluate(() => document.getElementById("status").replaceChildren());
  const all = await labels();
  await page.locator("#threshold").fill("1");
  assert.ok((await labels()).length < all.length);
  await page.locator("#threshold").fill("0.5");
  assert.deepEqual(await labels(), all);
  assert.equal(await page.locator("[data-state=ready] #status:empty").count(), 1);
});

test("a converted model opens, a broken one is explained, and names stay text", async () => {
  const [labelFile, converted] = [join(scratch, "labels.json"), join(scratch, "model.safetensors")];
  writeFileSync(labelFile, JSON.stringify({ 1: MARKUP }));
  execFileSync(binary, ["convert", join(shapes, "checkpoint"), "--labels", labelFile, "-o", converted], { stdio: "pipe" });
  const upload = (buffer) => page.setInputFiles("#model-file", { name: `${MARKUP}.safetensors`, mimeType: "", buffer });
  const bytes = readFileSync(converted);
  await afterRun(() => upload(bytes));
  await openScene("01.png", `${MARKUP}.png`);
  assert.deepEqual(await names(), [MARKUP]);
  assert.equal(await page.textContent("#picture-name"), `${MARKUP}.png`);
  assert.equal(await page.textContent("#model-name"), `${MARKUP}.safetensors (Pix2Seq)`);

  bytes[2_000_000] ^= 1;
  await upload(bytes);
  assert.match(await page.locator("#error:not([hidden])").textContent(), /^Cannot open <img .* is damaged/);
  assert.equal(await page.locator("img").count(), 0);
  await openScene("07.png");
  assert.deepEqual(await names(), ["3"]);
});

test("nothing is uploaded, and nothing threw", () => {
  assert.ok(requests.length > 0 && requests.every((request) => request.startsWith(`GET ${origin}/`)));
  assert.deepEqual(faults, []);
});

test("a browser without WebGPU is told so", async () => {
  const bare = await browser.newPage();
  await bare.addInitScript(() => delete Navigator.prototype.gpu);
  await bare.goto(`${origin}/index.html`);
  assert.match(await bare.locator("#error:not([hidden])").textContent(), /no WebGPU/);
});
