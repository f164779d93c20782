// A mixture of experts under the short soak. Its graph depends on each step's routing, and its memory must not.
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { tinyMixtral } from "../support/models.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "./scratch.js";

const SOAK = fileURLToPath(new URL("../../bench/soak/main.js", import.meta.url));

test("a tiny Mixtral passes the short soak", { timeout: 900_000 }, async ({ annotate }) => {
  const flags = ["--only", "plateau", "--jobs", "1200", "--out", scratchFolder()];
  const soak = launch(process.execPath, [SOAK, ...flags, "--model", await tinyMixtral()]);
  onTestFinished(() => soak.stop());
  expect(await soak.exited, soak.output()).toBe(0);
  await annotate(/^\W*engine .*$/m.exec(soak.output())[0]);
});
