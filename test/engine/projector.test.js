// --mmproj and --max-image-tokens, and a vision tower's part in the plan.
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { visionPluginPath } from "../../dist/addon/addon-build.js";
import { prepareEngine } from "../../dist/engine/setup.js";
import { workerBytes } from "../../dist/plan/budget.js";
import { scratchFolder } from "../model/scratch.js";
import { openEngine, openSupervisor, requestOf, user } from "../support/engines.js";
import { tinyModel } from "../support/models.js";
import { imagePart, png, scene } from "../support/pictures.js";
import { generatedProjector } from "../support/projectors.js";
import { seeingModel } from "../support/seeing-models.js";
import { plan, planJson } from "./plan-command.js";
import { openSession } from "./sessions.js";

const CPU = ["--device", "cpu"];
const hasPlugin = (pid) => /vision-\w+\.so/.test(readFileSync(`/proc/${pid}/maps`, "utf8"));
const embeddingsOf = (layout) => layout.filter((token) => token < 0).length;

async function sessionFor(options) {
  const session = await openSession((await prepareEngine({ device: "cpu", ...options })).session);
  onTestFinished(() => session.close());
  return session;
}

test("the plan has the projector, buffers that follow --max-image-tokens, and a worker that reads pictures", async () => {
  const { path, projectorPath } = await seeingModel("qwen35");
  const planAt = (tokens) => planJson([...CPU, "--model", path, "--max-image-tokens", tokens]);
  const [text, small, large] = [await planAt(0), await planAt(64), await planAt(256)];
  expect([text, small, large].map((each) => each.max_image_tokens)).toEqual([undefined, 64, 256]);
  expect((small.weights_bytes - text.weights_bytes) / statSync(projectorPath).size).toBeCloseTo(1, 1);
  for (const part of ["compute_bytes", "scratch_bytes", "reserve_bytes"]) {
    expect(small[part], part).toBeGreaterThan(text[part]);
    expect(large[part], part).toBeGreaterThan(small[part]);
  }
  expect(text.container_bytes - text.ceiling_bytes).toBe(workerBytes(false));
  expect(large.container_bytes - large.ceiling_bytes).toBe(workerBytes(true));
  expect(large.worker.total_bytes).toBe(workerBytes(true));
});

test("with --max-image-tokens 0, a model that sees gives the same text, and loads no plug-in", async () => {
  const { path: model } = await seeingModel("qwen35");
  const request = requestOf({ messages: user("Hello"), max_tokens: 8, temperature: 0, logprobs: true });
  const [{ runner: seeing }, { runner: blind }] = [
    await openSupervisor({ model }),
    await openSupervisor({ model, maxImageTokens: 0 }),
  ];
  expect((await blind.run(request)).result.choices).toEqual((await seeing.run(request)).result.choices);
  expect([seeing, blind].map((runner) => hasPlugin(runner.status().enginePid))).toEqual([true, false]);
});

test("a limit scales larger images down, and never raises the projector's own", async () => {
  const { path: model } = await seeingModel("qwen35");
  const tokensAt = async (maxImageTokens) => {
    const session = await sessionFor({ model, maxImageTokens });
    const sizes = [128, 2048].map((side) => ({ width: side, height: side }));
    return (await Promise.all(sizes.map((size) => session.imageLayout(size)))).map(embeddingsOf);
  };
  expect(await tokensAt(64)).toEqual([16, 64]);
  expect(await tokensAt(4096)).toEqual([16, 256]);
});

test("SmolVLM keeps to a limit with fewer tiles, down to the overview alone", async () => {
  const { path: model } = await seeingModel("smolvlm");
  const layoutAt = async (maxImageTokens) =>
    (await sessionFor({ model, maxImageTokens })).imageLayout({ width: 500, height: 500 });
  const [all, fewer, overview] = [await layoutAt(undefined), await layoutAt(159), await layoutAt(16)];
  expect([all, fewer, overview].map(embeddingsOf)).toEqual([160, 80, 16]);
  // Two tokens come before the overview's embeddings, and one after them.
  expect(overview).toEqual(all.slice(-19));
});

test("--mmproj gives a model another tower, and with it other answers and another fingerprint", async () => {
  const { path: model } = await seeingModel("smolvlm");
  const messages = user([imagePart(await png(scene(1))), { type: "text", text: "What is it?" }]);
  const replyWith = async (mmproj) =>
    (await openEngine({ model, mmproj })).chat({ messages, max_tokens: 4, temperature: 0 });
  const [own, other] = [await replyWith(undefined), await replyWith(await generatedProjector("janus_pro"))];
  expect(other.usage.prompt_tokens).toBeLessThan(own.usage.prompt_tokens);
  expect(other.system_fingerprint).not.toBe(own.system_fingerprint);
});

test("a projector that cannot be used is refused in one line, with the cause", async () => {
  const { path, projectorPath } = await seeingModel("smolvlm");
  const [missing, cutShort] = ["missing", "short"].map((name) => join(scratchFolder(), `${name}.gguf`));
  writeFileSync(cutShort, readFileSync(projectorPath).subarray(0, 100_000));
  for (const [model, flags, cause] of [
    [path, ["--mmproj", missing], /is not a file/],
    [path, ["--mmproj", cutShort], /short\.gguf is truncated/],
    [path, ["--mmproj", path], /is not a projector/],
    [await tinyModel(), ["--mmproj", projectorPath], /n_embd = 64.*n_embd = 128/],
    [path, ["--mmproj", await generatedProjector("gemma3")], /the kind gemma3/],
    [path, ["--mmproj", await generatedProjector("lfm2")], /a token that the model's vocabulary lacks/],
    [path, ["--max-image-tokens", 15], /is 15, but it needs 16/],
  ]) {
    const { code, output } = await plan([...CPU, "--model", model, ...flags]);
    expect(output).toMatch(/^plateau: .*\n$/);
    expect(output).toMatch(cause);
    expect(code).toBe(1);
  }
});

test("a projector that came with the model, and cannot be used, leaves a model that reads text", async () => {
  const [path, plugin] = [await generatedProjector("gemma3"), await visionPluginPath()];
  const { path: modelPath } = await seeingModel("smolvlm");
  const session = await openSession({
    modelPath,
    projector: { path, plugin, mostTokens: 0, required: false },
  });
  onTestFinished(() => session.close());
  await session.load();
  expect(session.facts.vision).toBeNull();
  expect(session.notices).toEqual([expect.stringMatching(/text alone.*gemma3/)]);
});
