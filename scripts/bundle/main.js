// `npm run bundle -- FILE.tar.xz`: one archive that runs on a Linux host with no network, Node, Redis or compiler.
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { integer, repeatedFlag } from "../../dist/cli/flags.js";
import { formatBytes } from "../../dist/protocol/units.js";
import { ROOT } from "../run.js";
import { copyBuiltCuda, copyCudaSource, copyLibraries } from "./llama.js";
import { copyPackages } from "./packages.js";
import { copyPrograms } from "./programs.js";

const FOLDER = "plateau";
const OWN_FILES = ["package.json", "LICENSE", "README.md", "dist", "assets", "native"];
/** Most of a bundle is machine code, which the x86 filter helps to compress. */
const COMPRESSOR = "xz --threads=0 --x86 --lzma2=preset=6";

async function fill(bundle, cards) {
  if (cards) copyBuiltCuda(bundle, cards);
  const filter = (path) => path !== join(ROOT, "native/test") && !/\.(map|d\.ts)$/.test(path);
  for (const name of OWN_FILES) cpSync(join(ROOT, name), join(bundle, name), { recursive: true, filter });
  copyPackages(bundle);
  // A bundle for a named NVIDIA card has no use for Vulkan.
  await copyLibraries(bundle, { withVulkan: !cards });
  await copyCudaSource(bundle);
  await copyPrograms(bundle);
}

async function pack(file, { arch }) {
  if (process.platform !== "linux")
    throw new Error("A bundle is packed on Linux, from that machine's programs.");
  // npm runs a script in the project's root, and keeps the caller's folder in INIT_CWD.
  const target = resolve(process.env.INIT_CWD ?? "", file);
  const partial = `${target}.partial`;
  // A path that cannot be written fails now, and not after a minute's work.
  writeFileSync(partial, "");
  const scratch = mkdtempSync(join(tmpdir(), "plateau-bundle-"));
  try {
    await fill(join(scratch, FOLDER), arch);
    const flags = ["--sort=name", "--owner=0", "--group=0", `--use-compress-program=${COMPRESSOR}`];
    execFileSync("tar", ["--create", ...flags, "--file", partial, "-C", scratch, FOLDER]);
    renameSync(partial, target);
  } finally {
    for (const path of [scratch, partial]) rmSync(path, { recursive: true, force: true });
  }
  console.log(
    `${target}: ${formatBytes(statSync(target).size)}. Unpack it, and run ${FOLDER}/bin/plateau check.`,
  );
}

const command = new Command("npm run bundle --")
  .argument("<file>", "the .tar.xz archive to write")
  .addOption(
    repeatedFlag("--arch <list>", "add what `plateau build-cuda` built for these cards", integer(80, 999)),
  );
await command
  .action(pack)
  .parseAsync()
  .catch((error) => command.error(error.message));
