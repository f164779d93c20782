// Tests import the compiled product from dist/, as its child processes do.
// `npm test` runs the projects "product" and "memory", and `npm run test:platforms` the third.
import { defineConfig } from "vitest/config";

export const EVERY_FILE = ["test/**/*.test.js"];
export const PLATFORM_FILES = ["test/platforms/**/*.test.js"];
/** What a process keeps resident depends on when it gets the CPU, so these files run one at a time. */
const MEMORY_FILES = ["test/**/*{memory,ceiling,soak}*.test.js"];

export const SETTINGS = {
  // A bound on hangs, not a measure of speed.
  testTimeout: 180_000,
  hookTimeout: 900_000,
  server: { deps: { external: [/\/dist\//] } },
};

const PROJECTS = [
  { name: "product", include: EVERY_FILE, exclude: [...PLATFORM_FILES, ...MEMORY_FILES], maxWorkers: 3 },
  { name: "memory", include: MEMORY_FILES, exclude: PLATFORM_FILES, maxWorkers: 1 },
  { name: "platforms", include: PLATFORM_FILES, maxWorkers: 2 },
];

export default defineConfig({
  test: {
    projects: PROJECTS.map((project, groupOrder) => ({
      test: { ...SETTINGS, ...project, sequence: { groupOrder } },
    })),
  },
});
