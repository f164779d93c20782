// Compiles src/ into dist/, then joins the two dependencies that are slowest to load into a few files in dist/vendor.
// Node reads, resolves and links each module in turn, and TypeBox and BullMQ have 900 between them.
// What `tsc` alone emits behaves the same, and starts more slowly.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { build } from "rolldown";
import { ROOT, run } from "./run.js";

const DIST = join(ROOT, "dist");
const VENDOR = join(DIST, "vendor");
const JOINED = ["typebox", "typebox/compile", "typebox/value", "bullmq"];
/** Plateau hands BullMQ its own ioredis connections. The others are optional, and BullMQ runs without them. */
const NOT_JOINED = ["ioredis", "pg", "redis", "@valkey/valkey-glide", "msgpackr-extract"];

const entryName = (specifier) => specifier.replace("/", "-");

/** Gives the paths of the modules that went in. */
async function joinPackages() {
  const { output } = await build({
    cwd: ROOT,
    input: Object.fromEntries(JOINED.map((specifier) => [entryName(specifier), specifier])),
    external: NOT_JOINED,
    platform: "node",
    resolve: { mainFields: ["module", "main"] },
    output: { dir: VENDOR, chunkFileNames: "shared-[name].js", comments: false, keepNames: true },
  });
  return output.flatMap((chunk) => chunk.moduleIds);
}

function copyLicences(modules) {
  const folders = new Set(modules.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []));
  const texts = [...folders].map((folder) => {
    const file = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
    return `${folder.split("node_modules/").at(-1)}\n\n${readFileSync(join(folder, file), "utf8")}`;
  });
  writeFileSync(join(VENDOR, "LICENSES.txt"), texts.join("\n\n"));
}

function redirectImports(file) {
  const redirected = readFileSync(file, "utf8").replace(
    /^(import .* from )"(.+)";$/gm,
    (line, head, specifier) =>
      JOINED.includes(specifier)
        ? `${head}"./${relative(dirname(file), join(VENDOR, entryName(specifier)))}.js";`
        : line,
  );
  writeFileSync(file, redirected);
}

run(join(ROOT, "node_modules", ".bin", "tsc"), []);
for (const name of readdirSync(DIST, { recursive: true }))
  if (name.endsWith(".js")) redirectImports(join(DIST, name));
copyLicences(await joinPackages());
