// A model that cannot run stops the command at start-up, with one line that names the cause.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { DEVICE } from "../support/device.js";
import { tinyModel } from "../support/models.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "./scratch.js";

const CLI = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const MODEL = readFileSync(await tinyModel());
const edited = (from, to) => Buffer.from(MODEL.toString("latin1").replace(from, to), "latin1");

test.each([
  ["missing", undefined, /does not exist/],
  ["truncated", MODEL.subarray(0, MODEL.length - 100), /is truncated/],
  ["not GGUF", Buffer.from("Not found"), /is not a GGUF file/],
  ["of an unknown architecture", edited("llama", "okapi"), /okapi/],
  ["without one tensor", edited("blk.1.attn_q", "blk.1.attn_x"), /blk\.1\.attn_q/],
  ["of a recurrent kind that does not run", edited("llama", "rwkv7"), /rwkv7.*recurrent/],
])("`plateau serve` with a model that is %s", async (_, content, cause) => {
  const folder = await writeFolder(scratchFolder(), { "m.gguf": content });
  const flags = ["--model", join(folder, "m.gguf"), "--data-dir", folder, "--device", DEVICE, "--port", "0"];
  const serve = launch(process.execPath, [CLI, "serve", ...flags], { env: { PLATEAU_LOG_LEVEL: "error" } });
  onTestFinished(() => serve.stop());
  expect(await serve.exited).toBe(1);
  expect(serve.output()).toMatch(/^plateau: .+\n$/);
  expect(serve.output()).toMatch(cause);
});
