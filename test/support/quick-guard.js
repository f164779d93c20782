// Keeps `npm run test:quick` true to its rule: a test that starts a process through some new helper fails there.
import { vi } from "vitest";

vi.mock("./processes.js", async (importOriginal) => ({
  ...(await importOriginal()),
  launch(command) {
    throw new Error(
      `A quick test started ${command}. Name the helper that did so in vitest.quick.config.js.`,
    );
  },
}));
