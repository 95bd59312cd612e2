// Compiles every shader that a browser could use with Dawn, which is stricter than naga about uniformity.
//   node dawn.js FOLDER_OF_WGSL
import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { create } from "webgpu";

const folder = process.argv[2];
// The null back end validates, and needs no driver.
const gpu = create(["backend=null"]);
const device = await (await gpu.requestAdapter()).requestDevice();

function compile(code) {
  device.pushErrorScope("validation");
  device.createComputePipeline({ layout: "auto", compute: { module: device.createShaderModule({ code }) } });
  return device.popErrorScope();
}

const divergent = `@compute @workgroup_size(2)
  fn main(@builtin(local_invocation_index) i: u32) { if i == 0 { workgroupBarrier(); } }`;
assert.match((await compile(divergent)).message, /uniform control flow/, "Dawn is not validating");

let [passed, failed] = [0, 0];
for (const name of readdirSync(folder)) {
  const error = await compile(readFileSync(join(folder, name), "utf8"));
  if (error) {
    console.error(`${name}: ${error.message}`);
    failed += 1;
  } else {
    passed += 1;
  }
}
console.log(`Dawn: ${passed} passed, ${failed} failed`);
process.exit(failed > 0 || passed === 0 ? 1 : 0);
