// Runs the C++ tests under the sanitizers, and builds the addon for the other architecture.
// Usage: node scripts/test-native.js [address|thread|arm64]...
import { join } from "node:path";
import { addonDefinitions } from "../dist/addon/addon-build.js";
import { packageFolder } from "../dist/addon/llama-source.js";
import { build } from "./native-build.js";
import { run } from "./run.js";

function runTests(name, sanitizers, tests) {
  const folder = build(name, {
    PLATEAU_TESTS: tests,
    CMAKE_CXX_FLAGS: `-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=${sanitizers} -fno-sanitize-recover=all`,
  });
  run(join(folder, "native_tests"), ["--gtest_brief=1"]);
}

const CHECKS = {
  address: () => runTests("address", "address,undefined", "*"),
  thread: () => runTests("thread", "thread", "threads"),
  async arm64() {
    if (process.arch === "arm64") return;
    build("arm64", {
      ...(await addonDefinitions()),
      LLAMA_LIBRARIES: join(packageFolder("@node-llama-cpp/linux-arm64"), "bins", "linux-arm64"),
      CMAKE_SYSTEM_NAME: "Linux",
      CMAKE_SYSTEM_PROCESSOR: "aarch64",
      CMAKE_CXX_COMPILER: "aarch64-linux-gnu-g++",
      CMAKE_CXX_FLAGS: "-Wno-psabi",
    });
  },
};

const chosen = process.argv.slice(2);
for (const name of chosen.length > 0 ? chosen : Object.keys(CHECKS)) await CHECKS[name]();
