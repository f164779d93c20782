// Runs jobs in a supervised engine, and reads that process's memory from the kernel.
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { parseRequest } from "../../dist/operations/accept.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";

const MAX_GROWTH_BYTES = 2 * 2 ** 20;

export async function complete(runner, body) {
  const outcome = await runner.run(parseRequest("/v1/completions", body, DEFAULT_LIMITS));
  expect(outcome).toMatchObject({ status: "completed", memory: { retained_bytes: 0 } });
  return outcome.result;
}

export function watchMemory(runner) {
  const { enginePid } = runner.status();
  const bytes = (field) =>
    1024 * new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(readFileSync(`/proc/${enginePid}/status`, "utf8"))[1];
  const held = () => bytes("RssAnon") + bytes("VmSwap");
  const mib = (figure) => `${(figure / 2 ** 20).toFixed(2)} MiB`;
  let marked;
  return {
    mark() {
      marked = held();
    },
    /** The peak is the kernel's own high-water mark, mapped weights included. */
    expectFlat(limitBytes) {
      const [growth, peak] = [held() - marked, bytes("VmHWM")];
      expect(runner.status().enginePid).toBe(enginePid);
      expect(growth).toBeLessThanOrEqual(MAX_GROWTH_BYTES);
      expect(peak).toBeLessThanOrEqual(limitBytes);
      return `grew by ${mib(growth)}; peak ${mib(peak)} of ${mib(limitBytes)}`;
    },
  };
}
