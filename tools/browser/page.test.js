// Drives the built demo page in headless Chromium. Its WebGPU is software, so all but the last test run on the CPU.
//   PIX2SEQ_SITE=FOLDER PIX2SEQ_BINARY=FILE [PIX2SEQ_SCREENSHOTS=FOLDER] node --test page.test.js
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { INSECURE_HOST, PHONE, scratch, screenshot, settled, visit } from "./page.js";

const fixture = (path) => fileURLToPath(new URL(`../../tests/fixtures/${path}`, import.meta.url));
const expected = JSON.parse(readFileSync(fixture("shapes/expected.json")));
const MARKUP = "<img src=x onerror=alert(1)>";
const FIRST_NAMES = ["circle", "square", "triangle"];

const count = (page, selector) => page.locator(`${selector}:visible`).count();
const labels = (page) => page.locator(".label:visible").allTextContents();
const names = async (page) => (await labels(page)).map((label) => label.slice(0, -5)).sort();
const runs = (page) => page.evaluate(() => asked.filter((name) => name === "predict").length);
const rowOf = (page, label) => page.locator("#groups .group", { hasText: label }).first();
const errorOf = (page) => page.locator("#error:not([hidden])").textContent();
const boxOf = (page, selector) => page.$eval(selector, (rect) => ["x", "y", "width", "height"].map((name) => Number(rect.getAttribute(name))));
const chooseModel = (page, buffer, name = "model.safetensors") => page.setInputFiles("#model-file", { name, mimeType: "", buffer });

async function chooseScene(page, file, name = file) {
  await page.setInputFiles("#picture-file", { name, mimeType: "image/png", buffer: readFileSync(fixture(`shapes/scenes/${file}`)) });
  await page.waitForFunction((name) => document.getElementById("picture-name").textContent === name, name);
}

function converted(folder, ...flags) {
  const path = join(scratch, "model.safetensors");
  rmSync(path, { force: true });
  execFileSync(process.env.PIX2SEQ_BINARY, ["convert", folder, ...flags, "-o", path], { stdio: "pipe" });
  return readFileSync(path);
}

// Takes hold of a shape, and returns a function that moves it to so many of the picture's pixels from where it began.
async function grab(page, kind) {
  const [shape, stage] = [await page.locator(`#handles .${kind}`).first().boundingBox(), await page.locator("#scene").boundingBox()];
  const moveBy = (x, y) => page.mouse.move(shape.x + shape.width / 2 + (x * stage.width) / 640, shape.y + shape.height / 2 + (y * stage.width) / 640);
  await moveBy(0, 0);
  await page.mouse.down();
  return moveBy;
}

// The attention map's brightest place, as shares of the picture's width and height.
function hottest(page) {
  return page.$eval("#heat", (canvas) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const brightness = Array.from({ length: width * height }, (_, pixel) => data[4 * pixel] + data[4 * pixel + 1] + data[4 * pixel + 2]);
    const pixel = brightness.indexOf(Math.max(...brightness));
    return [(pixel % width) / width, Math.floor(pixel / width) / height];
  });
}

async function assertShowsGooglesResult(page, file) {
  await settled(page);
  const { width, height, detections, tokens } = expected[file];
  const confident = detections.filter(({ score }) => score >= 0.5);
  assert.equal((await labels(page)).length, confident.length);
  const twoBins = (2.02 * Math.max(width, height)) / 127;
  const boxes = await Promise.all(confident.map((_, index) => boxOf(page, `#overlay g:nth-child(${index + 1}) rect`)));
  for (const [index, { box, score }] of confident.entries()) {
    const row = page.locator("#groups .group").nth(index);
    assert.equal(Number(await row.locator(".class").getAttribute("data-token")), tokens[5 * index + 4]);
    assert.ok(Math.abs(Number(await row.locator(".score").textContent()) - score) <= 0.05);
    const isNear = ([x, y, w, h]) => [x, y, x + w, y + h].every((value, side) => Math.abs(value - box[side]) <= twoBins);
    assert.ok(boxes.some(isNear), `${file}: ${box}`);
  }
}

test("in place of software WebGPU it uses the CPU, and scenes match Google's code", async (t) => {
  const page = await visit(t);
  assert.deepEqual(await names(page), FIRST_NAMES);
  assert.match(await page.textContent("#status"), /ms on the CPU/);
  assert.equal(await count(page, "#groups .group"), 8);
  for (const file of ["03.png", "10.png", "18.png"]) {
    await chooseScene(page, file);
    await assertShowsGooglesResult(page, file);
    assert.equal(await page.textContent("#caption"), expected[file].caption);
  }
});

test("with no WebGPU, boxes follow a dragged shape", async (t) => {
  const page = await visit(t, { host: INSECURE_HOST });
  assert.equal(await page.workers()[0].evaluate(() => "gpu" in navigator), false);
  t.diagnostic(`the first run, which also readies the weights and the code: ${await page.textContent("#status")}`);
  const [moveBy, times] = [await grab(page, "square"), []];
  for (let step = -10; step <= 10; step++) {
    await moveBy(20 * step, 30);
    await settled(page);
    const lowest = Math.max(...(await page.$$eval("#overlay rect", (rects) => rects.map((rect) => rect.y.baseVal.value))));
    const [x] = await boxOf(page, `#overlay rect[y^="${Math.floor(lowest)}"]`);
    assert.ok(Math.abs(x - (250 + 20 * step)) <= 16, `step ${step}: ${x}`);
    times.push(parseInt(await page.textContent("#status")));
  }
  times.sort((a, b) => a - b);
  t.diagnostic(`boxes and a caption took ${times[0]} to ${times[20]} ms, with a median of ${times[10]}`);

  await page.mouse.up();
  await page.click("#camera");
  assert.match(await errorOf(page), /^Cannot use the camera: .* https/);
  await page.waitForSelector("[data-state=ready]");
  assert.deepEqual(await names(page), FIRST_NAMES);
});

test("shapes stop at five and say why, overlap is pointed out, and one can be removed", async (t) => {
  const page = await visit(t);
  await page.click("[data-add=triangle]");
  await page.click("[data-add=circle]");
  await settled(page);
  assert.deepEqual(await names(page), ["circle", "circle", "square", "triangle", "triangle"]);
  assert.equal((await page.textContent("#caption")).match(/triangle|circle|square/g).sort().join(), (await names(page)).join());
  assert.ok(await page.isDisabled("[data-add=square]"));
  assert.match(await page.textContent("#advice"), /^Five shapes is the most[^]*another\.$/);
  await screenshot(page, "five");

  await page.click("#remove");
  await page.locator("#handles .triangle").last().press("Delete");
  await settled(page);
  assert.deepEqual(await names(page), FIRST_NAMES);
  assert.ok((await page.isEnabled("[data-add=square]")) && (await page.isHidden("#advice")));
  await (await grab(page, "square"))(150, -150);
  await page.mouse.up();
  assert.match(await page.textContent("#advice"), /overlap/);
  await page.click("#remove");
  await settled(page);
  assert.deepEqual(await names(page), ["circle", "triangle"]);
});

test("while the engine works, an old result dims or goes, and there is a sign of work", async (t) => {
  const page = await visit(t);
  const opacities = () => page.$$eval("#overlay, #caption, #groups", (all) => all.map((one) => Number(getComputedStyle(one).opacity)));
  const whileHeld = async (action, check) => {
    await page.evaluate(() => hold());
    await action();
    await page.waitForSelector("#working:visible");
    await check();
    await page.evaluate(() => release());
    await settled(page);
    assert.deepEqual([await opacities(), await count(page, "#working")], [[1, 1, 1], 0]);
  };
  const isGone = async () => assert.equal(await count(page, ":is(#overlay rect, .label, #caption, #groups li)"), 0);
  await whileHeld(async () => (await grab(page, "square"))(-100, 0), async () => assert.ok(Math.max(...(await opacities())) < 0.3));
  await page.mouse.up();
  await whileHeld(() => chooseScene(page, "03.png"), isGone);
  await whileHeld(() => page.click("#clear"), isGone);
  assert.deepEqual(await names(page), []);
});

test("tasks and the threshold choose what is shown, and showing less needs no run", async (t) => {
  const page = await visit(t);
  await page.check("[value=keypoints]");
  await page.check("[value=segment]");
  await settled(page);
  const shown = () => Promise.all(["#overlay rect", ".label", ".mask", "#overlay circle"].map((part) => count(page, part)));
  assert.deepEqual(await shown(), [3, 3, 3, 3]);
  assert.match(await page.textContent("#task-note"), /Only the triangle/);
  assert.match(await page.textContent("#explanation"), /“pad”.*“#303”/);
  await screenshot(page, "tasks");

  const before = await runs(page);
  await page.uncheck("[value=keypoints]");
  await page.uncheck("[value=detect]");
  assert.deepEqual(await shown(), [0, 0, 3, 0]);
  await page.locator("#threshold").fill("1");
  assert.ok((await count(page, ".mask")) < 3);
  await page.locator("#threshold").fill("0.5");
  await page.check("[value=detect]");
  assert.deepEqual([await shown(), await runs(page)], [[3, 3, 3, 0], before]);
});

test("after Back, the slider and its number agree", async (t) => {
  const page = await visit(t);
  await page.locator("#threshold").fill("0.9");
  await page.goto(new URL("style.css", page.url()).href);
  await page.goBack();
  await settled(page);
  assert.equal(Number(await page.inputValue("#threshold")), Number(await page.textContent("#threshold-value")));
});

test("pointing at a token shows its box, its probability and where the model looked", async (t) => {
  const page = await visit(t);
  assert.ok(!(await page.evaluate(() => asked.includes("heat"))));
  for (const label of FIRST_NAMES) {
    await rowOf(page, label).locator(".class").hover();
    await settled(page);
    const [[x, y, width, height], [across, down]] = [await boxOf(page, "#overlay .lit rect"), await hottest(page)];
    // Within half a cell of the box.
    assert.ok(Math.abs(640 * across - x - width / 2) <= width / 2 + 40 && Math.abs(480 * down - y - height / 2) <= height / 2 + 40, label);
    assert.match(await page.textContent("#reading"), new RegExp(`^class = ${label}, with probability (1.00|0.9)`));
  }
  await rowOf(page, "circle").locator("span").nth(3).hover();
  await settled(page);
  await screenshot(page, "desktop");
  await page.mouse.move(0, 0);
  assert.equal(await count(page, ":is(#heat, .lit)"), 0);

  await page.focus("#threshold");
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("ArrowLeft");
  await page.waitForSelector("#heat:visible");
  assert.match(await page.textContent("#reading"), /^xmax = /);
});

test("on a phone it fits, taps switch a token on and off, and only shapes stop a swipe from scrolling", async (t) => {
  const page = await visit(t, PHONE);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
  for (const lit of [1, 0, 1]) {
    await rowOf(page, "square").locator("span").first().tap();
    await settled(page);
    assert.deepEqual([await count(page, "#groups .lit"), await count(page, "#heat")], [lit, lit]);
  }
  await screenshot(page, "phone");

  const touch = await page.context().newCDPSession(page);
  const swipeUp = async (x, y) => {
    await touch.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: [{ x, y }] });
    for (let up = 10; up <= 60; up += 10) await touch.send("Input.dispatchTouchEvent", { type: "touchMove", touchPoints: [{ x, y: y - up }] });
    await touch.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
  };
  await page.evaluate(() => scrollTo(0, 0));
  const square = await page.locator("#handles .square").boundingBox();
  await swipeUp(square.x + 30, square.y + 30);
  assert.ok(Math.abs((await page.locator("#handles .square").boundingBox()).y - (square.y - 60)) < 2);
  assert.equal(await page.evaluate(() => scrollY), 0);
  await swipeUp(square.x - 70, square.y + 50);
  await page.waitForFunction(() => scrollY > 0);
});

test("the camera is followed, with drafts from the last frame, and goes off", async (t) => {
  const page = await visit(t);
  await page.click("#camera");
  const [places, passes] = [new Set(), []];
  while (places.size < 6) {
    const seen = await page.waitForFunction((known) => {
      const [rect, canvas] = [document.querySelector("#overlay rect"), document.getElementById("scene")];
      if (!rect || known.includes(rect.x.baseVal.value)) return null;
      const row = canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 1).data;
      const painted = row.findIndex((value, index) => index % 4 === 0 && value < 128) / 4;
      return { x: rect.x.baseVal.value, error: (rect.x.baseVal.value - painted) / canvas.width, status: document.getElementById("status").textContent };
    }, [...places]);
    const { x, error, status } = await seen.jsonValue();
    assert.ok(Math.abs(error) <= 2.02 / 127, `the box is ${error} widths from the square that is shown`);
    places.add(x);
    passes.push(Number(status.match(/(\d+) passes/)[1]));
  }
  const track = await page.evaluateHandle(() => document.getElementById("video").srcObject.getTracks()[0]);
  // The camera goes off while the engine has a later frame, and the held one must not lose its result.
  const count = await page.evaluate(() => (hold(), asked.length));
  await page.waitForFunction((count) => asked.length > count, count);
  await page.click("#camera");
  const shown = await page.innerHTML("#overlay");
  await page.evaluate(() => {
    new MutationObserver(() => (window.wasBare ||= !document.querySelector("#overlay rect"))).observe(document.body, { childList: true, subtree: true });
    release();
  });
  await rowOf(page, "square").locator(".class").hover();
  await page.waitForFunction(() => asked.at(-1) === "heat");
  await page.mouse.move(0, 0);
  await settled(page);
  assert.deepEqual([await page.evaluate(() => Boolean(window.wasBare)), await page.innerHTML("#overlay")], [false, shown]);
  assert.deepEqual([await track.evaluate((track) => track.readyState), await names(page)], ["ended", ["square"]]);

  // A frame that is run again has only right drafts, and each pass settles a whole window of four.
  for (const task of ["segment", "keypoints"]) {
    await page.check(`[value=${task}]`);
    await settled(page);
  }
  assert.match(await page.textContent("#status"), /40 tokens in 10 passes/);
  t.diagnostic(`moving frames took ${passes} passes`);
});

test("a detect-only model opens while a run is waiting, and the way back restores Caption", async (t) => {
  const page = await visit(t);
  for (const [family, bytes] of [["Pix2Seq", converted(fixture("small/vit-options-2023"))], ["DETR", readFileSync(fixture("format-1/detr.safetensors"))]]) {
    await page.evaluate(() => hold());
    await page.locator("#handles .square").press("ArrowLeft");
    await page.locator("#handles .square").press("ArrowLeft");
    await chooseModel(page, bytes);
    await page.evaluate(() => release());
    await settled(page);
    assert.equal(await page.textContent("#model-name"), `model.safetensors (${family})`);
    assert.match(await page.textContent("#status"), /^\d+ ms/);
    assert.equal((await count(page, "#groups .group")) > 0, family === "Pix2Seq");
    assert.ok((await page.isDisabled("[value=caption]")) && (await page.isHidden("#caption")));
    await page.click("#built-in");
    await settled(page);
    assert.ok(await page.isChecked("[value=caption]"));
    assert.match(await page.textContent("#caption"), /square/);
  }
});

test("a model that is chosen while the engine loads opens afterwards, and names stay text", async (t) => {
  writeFileSync(join(scratch, "labels.json"), JSON.stringify({ 1: MARKUP }));
  const page = await visit(t, { isHeld: true });
  await chooseModel(page, converted(fixture("shapes/checkpoint"), "--labels", join(scratch, "labels.json")), `${MARKUP}.safetensors`);
  await chooseScene(page, "01.png", `${MARKUP}.png`);
  assert.equal(await page.getAttribute("body", "data-state"), "loading");
  await page.evaluate(() => release());
  await page.check("[value=keypoints]");
  await rowOf(page, MARKUP).locator(".class").hover();
  await settled(page);
  assert.deepEqual(await names(page), [MARKUP]);
  assert.equal(await page.textContent("#model-name"), `${MARKUP}.safetensors (Pix2Seq)`);
  await chooseModel(page, Buffer.from("nonsense"), MARKUP);
  assert.ok((await errorOf(page)).startsWith(`Cannot open ${MARKUP}`));
  assert.equal(await page.locator("img").count(), 0);
});

test("what is not a model is explained, and the error goes at the next step", async (t) => {
  const page = await visit(t);
  const damaged = converted(fixture("shapes/checkpoint"));
  damaged[2_000_000] ^= 1;
  const pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 3930621\n";
  for (const [bytes, words] of [[damaged, /is damaged/], ["\n<!DOCTYPE html><title>Model</title>", /a web page/], [pointer, /Git LFS pointer/]]) {
    await chooseModel(page, Buffer.from(bytes));
    assert.match(await errorOf(page), words);
    await page.click("[data-add=circle]");
    await settled(page);
    assert.deepEqual(await names(page), ["circle", ...FIRST_NAMES]);
    await page.click("#remove");
  }
});

test("a task that fails is explained, and the others run without it", async (t) => {
  const [page, folder] = [await visit(t), join(scratch, "no-tokenizer")];
  cpSync(fixture("shapes/checkpoint"), folder, { recursive: true, filter: (path) => !path.endsWith("tokenizer.model") });
  await chooseModel(page, converted(folder));
  assert.match(await errorOf(page), /cannot write captions/);
  await page.uncheck("[value=caption]");
  await settled(page);
  assert.deepEqual(await names(page), FIRST_NAMES);
});

test("an engine that stops on a model starts again with the built-in one", async (t) => {
  const page = await visit(t);
  await chooseModel(page, converted(fixture("shapes/checkpoint")));
  await settled(page);
  // As when memory runs out within an async call, the trap is thrown from the event loop and the call never returns.
  await page.workers()[0].evaluate(async () => {
    const { Demo } = await import(new URL("engine/pix2seq_wgpu.js", location.href));
    const trap = () => {
      throw new WebAssembly.RuntimeError("unreachable");
    };
    Demo.prototype.predict = () => new Promise(() => queueMicrotask(trap));
  });
  await page.click("[data-add=circle]");
  assert.match(await errorOf(page), /engine stopped/);
  await page.waitForSelector("[data-state=ready]");
  assert.deepEqual([await page.textContent("#model-name"), await names(page)], ["shapes (Pix2Seq)", ["circle", ...FIRST_NAMES]]);
  await screenshot(page, "error");
});

test("on WebGPU a scene matches Google's code, and a lost GPU is restarted and then given up", async (t) => {
  const page = await visit(t, { query: "?device=gpu", isHeld: true });
  // The worker's device is destroyed when it next records work.
  const loseGpu = () => page.workers().at(-1).evaluate(() => {
    const create = GPUDevice.prototype.createCommandEncoder;
    GPUDevice.prototype.createCommandEncoder = function (...values) {
      this.destroy();
      return create.apply(this, values);
    };
  });
  const starts = () => page.evaluate(() => asked.filter((name) => name === "start").length);
  // Software takes long over each run, so there is no caption, and the first run is the one that is lost.
  await page.uncheck("[value=caption]");
  await chooseScene(page, "03.png");
  while (page.workers().length === 0) await page.waitForTimeout(50);
  await loseGpu();
  await page.evaluate(() => release());
  await settled(page);
  assert.equal(await starts(), 2);
  assert.match(await page.textContent("#status"), /ms on .*WebGPU/);
  t.diagnostic(await page.textContent("#status"));
  await assertShowsGooglesResult(page, "03.png");

  await loseGpu();
  await chooseScene(page, "10.png");
  await assertShowsGooglesResult(page, "10.png");
  assert.match(await page.textContent("#status"), /on the CPU .*since the GPU was lost/);
});
