// Tests import the compiled product from dist/, as its child processes do.
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.js"],
    // A bound on hangs, not a measure of speed.
    testTimeout: 180_000,
    hookTimeout: 900_000,
    maxWorkers: 2,
    server: { deps: { external: [/\/dist\//] } },
  },
});
