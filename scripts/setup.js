// Brings a fresh clone to where it can do a task: system packages, npm packages, and the compiled source.
// Usage: node scripts/setup.js pack|start|bundle|test|platforms|lint
// It uses nothing but Node, since it runs before any install.
import { spawnSync } from "node:child_process";
import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run } from "./run.js";

const succeeds = (command) => spawnSync("sh", ["-c", command], { stdio: "ignore" }).status === 0;

// Debian's name for each package, and a command that succeeds if its job is already covered.
const BUILD = {
  git: "git --version",
  cmake: "cmake --version",
  make: "make --version || ninja --version",
  "g++": "c++ --version",
};
const REDIS = { "redis-server": "redis-server --version" };
const BUNDLE = { ...BUILD, ...REDIS, "xz-utils": "xz --version" };
const GOOGLETEST = { "libgtest-dev": "echo '#include <gtest/gtest.h>' | c++ -std=c++20 -E -x c++ -" };
const VENV = { "python3-venv": "python3 -c 'import ensurepip'" };
const TESTS = { ...BUILD, ...REDIS, ...GOOGLETEST, ...VENV, ccache: "ccache --version" };
const NEEDS = {
  pack: {},
  // `plateau serve` gets its own Redis.
  start: BUILD,
  bundle: BUNDLE,
  test: {
    ...TESTS,
    chromium: "command -v chromium",
    curl: "curl --version",
    prometheus: "command -v promtool",
  },
  platforms: {
    ...TESTS,
    ...BUNDLE,
    "mesa-vulkan-drivers": "ls /usr/share/vulkan/icd.d/lvp_icd*.json",
    ...(process.arch === "x64" && {
      "g++-aarch64-linux-gnu": "aarch64-linux-gnu-g++ --version",
      googletest: "ls /usr/src/googletest",
      "qemu-user": "qemu-aarch64 --version",
    }),
  },
  lint: {
    ...BUILD,
    ...GOOGLETEST,
    // For NVIDIA's headers, which come from PyPI.
    ...VENV,
    "clang-format": "clang-format --version",
    "clang-tidy": "clang-tidy --version",
  },
};

function installSystemPackages(needs) {
  const missing = Object.keys(needs).filter((name) => !succeeds(needs[name]));
  if (missing.length === 0) return;
  const install = `apt-get install -y --no-install-recommends ${missing.join(" ")}`;
  const isRoot = process.getuid() === 0;
  if (!succeeds("command -v apt-get") || !(isRoot || succeeds("sudo -n true"))) {
    console.error(`Some tools are missing. On Debian or Ubuntu, run:\n  sudo ${install}`);
    process.exit(1);
  }
  // RUNLEVEL=1 asks the packages not to start their servers.
  const script = `export DEBIAN_FRONTEND=noninteractive RUNLEVEL=1; apt-get update -qq && ${install} -qq`;
  run(isRoot ? "sh" : "sudo", [...(isRoot ? [] : ["sh"]), "-c", script]);
}

const TSC = join(ROOT, "node_modules", ".bin", "tsc");
// As a script of `npm pack --dry-run` or `npm install --global`, this inherits that command's settings.
const FLAGS = [
  "--ignore-scripts",
  "--no-audit",
  "--no-fund",
  "--include=dev",
  "--global=false",
  "--dry-run=false",
];
// Callers of `npm pack --silent` take all of its output for the tarball's name.
const TO_STDERR = { stdio: ["inherit", 2, 2] };

function installNodePackages() {
  // Other package managers do not write this file.
  const installed = join(ROOT, "node_modules", ".package-lock.json");
  const changedAt = (path) => statSync(path).mtimeMs;
  if (!existsSync(TSC)) run("npm", ["ci", ...FLAGS], TO_STDERR);
  else if (existsSync(installed) && changedAt(installed) < changedAt(join(ROOT, "package-lock.json")))
    run("npm", ["install", ...FLAGS], TO_STDERR);
}

installSystemPackages(NEEDS[process.argv[2]]);
installNodePackages();
run(process.execPath, [join(ROOT, "scripts", "build.js")]);
