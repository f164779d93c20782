// The layers of src/: the linter has a rule for every folder, and no folders import each other in a cycle.
import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const SRC = join(ROOT, "src");
const rules = readFileSync(join(ROOT, "biome.layers.jsonc"), "utf8");
const LAYERS = [...rules.matchAll(/"src\/(\w+)\/\*\*"/g)].map((match) => match[1]);

test("every folder is a layer", () => {
  expect(readdirSync(SRC).filter((name) => name !== "index.ts")).toEqual(LAYERS.toSorted());
});

test("the linter refuses each import of a higher layer, and no other", () => {
  const project = mkdtempSync(join(tmpdir(), "plateau-layers-"));
  onTestFinished(() => rmSync(project, { recursive: true }));
  for (const name of ["biome.json", "biome.layers.jsonc"]) cpSync(join(ROOT, name), join(project, name));
  const upward = [];
  for (const [level, from] of LAYERS.entries()) {
    mkdirSync(join(project, "src", from), { recursive: true });
    for (const [index, to] of LAYERS.entries()) {
      const file = `src/${from}/to-${to}.ts`;
      writeFileSync(join(project, file), `export type { Thing } from "../${to}/thing.js";\n`);
      if (index > level) upward.push(file);
    }
  }
  const flags = ["lint", "--vcs-enabled=false", "--reporter=github", "--max-diagnostics=none", "src"];
  const { stdout } = spawnSync(join(ROOT, "node_modules/.bin/biome"), flags, {
    cwd: project,
    encoding: "utf8",
  });
  const refused = [...stdout.matchAll(/noRestrictedImports,file=[^,]*?(src\/[^,]+)/g)].map(
    (match) => match[1],
  );
  expect(refused.sort()).toEqual(upward.sort());
});

test("no folder is in an import cycle, counting those inside a layer", () => {
  const imports = new Map();
  for (const file of readdirSync(SRC, { recursive: true }).filter((name) => name.endsWith(".ts"))) {
    const folder = dirname(file);
    if (!imports.has(folder)) imports.set(folder, new Set());
    for (const [, path] of readFileSync(join(SRC, file), "utf8").matchAll(/(?:from |import\()"(\.[^"]+)"/g)) {
      const target = dirname(join(folder, path));
      if (target !== folder) imports.get(folder).add(target);
    }
  }
  expect(imports.size).toBeGreaterThanOrEqual(LAYERS.length);
  // Take away the folders that import none of those left. Only a cycle can keep any from going.
  const isLeaf = (folder) => ![...imports.get(folder)].some((target) => imports.has(target));
  for (let rounds = imports.size; rounds > 0; rounds--) {
    for (const folder of [...imports.keys()].filter(isLeaf)) imports.delete(folder);
  }
  expect([...imports.keys()]).toEqual([]);
});
