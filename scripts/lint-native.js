// clang-format and clang-tidy on all of native/, tests too. With --fix it only formats.
import { readdirSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { addonDefinitions, NATIVE_FOLDER } from "../dist/engine/addon-build.js";
import { configure } from "./native-build.js";
import { run } from "./run.js";

const files = readdirSync(NATIVE_FOLDER, { recursive: true })
  .filter((name) => /\.(h|cpp)$/.test(name))
  .map((name) => join(NATIVE_FOLDER, name));

if (process.argv.includes("--fix")) {
  run("clang-format", ["-i", ...files]);
} else {
  run("clang-format", ["--dry-run", "--Werror", ...files]);
  const definitions = await addonDefinitions();
  const folder = configure("lint", { ...definitions, PLATEAU_TESTS: "*" });
  // The fault library is built by the tests that use it, so no target gives it llama.cpp's headers.
  const headers = ["include", "ggml/include"].map(
    (path) => `--extra-arg=-isystem${join(definitions.LLAMA_SOURCE, path)}`,
  );
  run(
    "xargs",
    [
      "-0",
      "-n1",
      `-P${availableParallelism()}`,
      "clang-tidy",
      "--quiet",
      "-p",
      folder,
      "--extra-arg=-fno-caret-diagnostics",
      ...headers,
    ],
    {
      input: files.filter((file) => file.endsWith(".cpp")).join("\0"),
      stdio: ["pipe", "inherit", "inherit"],
    },
  );
}
