// Checkpoints in each quantization scheme, against transformers on their dequantized weights.
import { statSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { quantize } from "../../dist/engine/quantize.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { realCheckpoint } from "../support/models.js";
import { checkpoint } from "../support/models-checkpoints.js";
import { quantizeFolder, RECIPES } from "../support/models-quantized.js";
import { expected, imported, meanDifference, openSession, scoreDifference, TOLERANCE } from "./compare.js";
import { keptImport, packAndImport } from "./kept-imports.js";
import { scratchFolder } from "./scratch.js";

/** In nats a token, beyond what Q8_0 costs the unquantized model. */
const ALLOWANCE = 0.05;

async function difference(path, cases) {
  const session = await openSession(path, { context: 256 });
  return scoreDifference(session, cases).finally(() => session.close());
}

describe.each([
  ["smollm2", realCheckpoint, keptImport],
  ["mixtral", () => checkpoint("mixtral"), (source, name) => packAndImport(source, name, scratchFolder())],
])("%s", (base, sourceOf, importOf) => {
  const { plain, schemes } = expected("quantized")[base];
  let source;
  let q8Cost;
  beforeAll(async () => {
    source = await sourceOf();
    q8Cost = await difference(await imported(`${source}:Q8_0`), plain);
  });

  test.for(schemes)("in $name", async ({ name, digest, logprobs }, { annotate }) => {
    const { path, folder, said, digest: packed } = await importOf(source, name);
    expect(packed, "the bytes that its maker packed").toBe(digest);
    const cases = plain.map(({ prompt }, index) => ({ prompt, logprobs: logprobs[index] }));
    expect(said).toMatch(
      new RegExp(`^Imported .* from .* (in|to) ${RECIPES[name].type}\\b.* It takes [\\d.]+ [KM]iB\\.$`),
    );
    const ours = await difference(path, cases);
    expect(ours).toBeLessThan(q8Cost + ALLOWANCE);
    const moved = meanDifference(
      logprobs.flat(),
      plain.flatMap((each) => each.logprobs),
    );
    await annotate(
      `${ours.toFixed(3)}, where Q8_0 costs ${q8Cost.toFixed(3)} and the scheme itself ${moved.toFixed(3)}`,
    );

    // Rounding moves a small random model's scores far, so there the expanded weights are compared too.
    if (base === "smollm2") return;
    const expanded = await prepareModel(`${folder}:F32`, { cacheDir: scratchFolder(), quantize });
    expect(await difference(expanded.path, cases)).toBeLessThan(TOLERANCE);
  });
});

test.each(["F16", "BF16", "Q8_0"])(
  "with :%s, a quantized checkpoint is stored in that type",
  async (quant) => {
    const { plain, schemes } = expected("quantized").mixtral;
    const folder = scratchFolder();
    await quantizeFolder(await checkpoint("mixtral"), folder, schemes[0].name);
    const { path } = await prepareModel(`${folder}:${quant}`, { cacheDir: scratchFolder(), quantize });
    const unquantized = await imported(`${await checkpoint("mixtral")}:${quant}`);
    expect(statSync(path).size).toBe(statSync(unquantized).size);
    const cases = plain.map(({ prompt }, index) => ({ prompt, logprobs: schemes[0].logprobs[index] }));
    expect(await difference(path, cases)).toBeLessThan((await difference(unquantized, plain)) + ALLOWANCE);
  },
);
