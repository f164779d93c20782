// Unmodified lm-evaluation-harness against `plateau serve`, beside what its `hf` back end gave for the same weights.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { realModel } from "../../support/models.js";
import { pythonPath } from "../../support/python.js";
import { startService } from "../../support/service.js";

const PACKAGES = ["lm-eval[api]==0.4.13", "transformers==5.27.1"];

const near = (path) => fileURLToPath(new URL(`../../clients/harness/${path}`, import.meta.url));
const withoutScore = ({ loglikelihood: _, ...rest }) => rest;

// The first run installs the harness and imports the model.
test("log-likelihoods are within 0.02 a token of transformers'", { timeout: 900_000 }, async (context) => {
  const python = await pythonPath(PACKAGES);
  const service = await startService({
    model: await realModel("F32"),
    flags: ["--model-name", "smol", "--context", 256],
  });
  context.onTestFinished(() => service.stop());
  const env = { ...process.env, HF_HUB_OFFLINE: "1", HF_HOME: service.dataDir };
  const { stdout } = await promisify(execFile)(python, [near("score.py"), service.url], { env });

  const ours = JSON.parse(stdout);
  const theirs = JSON.parse(readFileSync(near("expected.json"), "utf8"));
  expect(ours.choices.map(withoutScore)).toEqual(theirs.choices.map(withoutScore));
  expect(ours.accuracy).toBe(theirs.accuracy);
  const gaps = theirs.choices.map(
    ({ loglikelihood, tokens }, at) => Math.abs(ours.choices[at].loglikelihood - loglikelihood) / tokens,
  );
  const mean = gaps.reduce((sum, gap) => sum + gap) / gaps.length;
  await context.annotate(
    `${gaps.length} choices: ${mean.toFixed(4)} a token on average, ${Math.max(...gaps).toFixed(4)} at most`,
  );
  expect(mean).toBeLessThanOrEqual(0.02);
});
