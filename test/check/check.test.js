// `plateau check`: it passes on a sound engine, and each of its checks fails on a fault of its own kind.
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { scratchFolder } from "../model/scratch.js";
import { DEVICE, DEVICE_NAME } from "../support/device.js";
import { faultEnv } from "../support/faults.js";
import { buildFaults, CLI, plateauCheck } from "./command.js";

const FORMATS = ["BF16", "F16", "Q4_K_M", "Q4_1", "wide steps"];
const COMPARISONS = [
  "heads of 64",
  "heads of 128",
  "grouped heads",
  "adapter",
  "experts",
  "delta net",
  "Mamba-2",
  "T5",
  ...FORMATS,
  "embedder",
];
const BENCHMARKS = ["benchmark", "benchmark BF16"];

const check = (flags, env) => plateauCheck(CLI, ["--device", DEVICE, "--threads", "1", ...flags], { env });
const only = (names) => ["--only", names.join()];
const failures = ({ checks }) => checks.filter(({ ok }) => !ok).map(({ name }) => name);

test("every check passes, the benchmark times both sides, and no file is left", async () => {
  const folder = scratchFolder();
  const { code, report } = await check(["--benchmark", "small"], { TMPDIR: folder });
  expect(report.checks.filter(({ ok }) => !ok)).toEqual([]);
  expect(code).toBe(0);
  expect(report).toMatchObject({
    ok: true,
    device: expect.stringMatching(DEVICE_NAME),
    attention: expect.stringMatching(/^(paged|stock)$/),
  });
  const names = report.checks.map(({ name }) => name);
  expect(names).toEqual(["start", ...COMPARISONS, "greedy", "ceiling", "soak", "batch", ...BENCHMARKS]);
  for (const { detail } of report.checks.slice(-2))
    expect(detail).toMatch(/^[\d.]+x the plain loop.*Plateau: 256 tokens.*loop: 256 tokens/);
  expect(readdirSync(folder)).toEqual([]);
});

test("the report says when attention is llama.cpp's", async () => {
  const { report } = await check(["--device", "cpu", ...only(["grouped heads"])], {
    PLATEAU_CPU_KERNELS: "ggml",
  });
  expect(report).toMatchObject({ ok: true, attention: "stock" });
});

test("an engine that cannot start is the report's one failure", async () => {
  const { code, report } = await check(["--max-memory", "1MiB"]);
  expect(code).toBe(1);
  expect(report).toMatchObject({ ok: false, attention: null });
  expect(report.checks).toEqual([
    { name: "start", ok: false, detail: expect.stringContaining("--max-memory") },
  ]);
});

describe("a planted fault", () => {
  const folder = mkdtempSync(join(tmpdir(), "plateau-faults-"));
  const library = join(folder, "faults.so");
  afterAll(() => rmSync(folder, { recursive: true }));
  beforeAll(() => buildFaults(library));

  test.each([
    ["attention", ["heads of 64", "heads of 128", "grouped heads", "T5", "embedder"]],
    ["gate", FORMATS],
    ["adapter", ["adapter"]],
    ["routing", ["experts"]],
    ["decay", ["delta net", "Mamba-2"]],
  ])("in %s fails %j", async (fault, names) => {
    const { code, report } = await check(only(names), { LD_PRELOAD: library, WRONG: fault });
    expect(code).toBe(1);
    expect(failures(report)).toEqual(names);
    for (const { detail } of report.checks.slice(1)) expect(detail).toMatch(/median gap|largest distance/);
  });

  test.each([
    [{ leakBytesPerStep: 2 ** 21 }, "ceiling", /^host [\d.]+ MiB of/],
    [{ leakBytesPerStep: 2 ** 14 }, "soak", /host \d{3}\.\d KiB/],
    [{ leakKv: true }, "soak", /SIGABRT/],
    [{ failOnToken: 3 }, "batch", /A job failed/],
  ])("%j fails the %s check", async (fault, name, detail) => {
    const { report } = await check(only([name]), await faultEnv(fault));
    expect(failures(report)).toEqual([name]);
    expect(report.checks[1].detail).toMatch(detail);
  });

  test("that crashes one engine leaves the later checks to run", async () => {
    const flags = [...only(["batch"]), "--benchmark", "small"];
    const { report } = await check(flags, await faultEnv({ crashOnToken: 3 }));
    expect(failures(report)).toEqual(["batch", ...BENCHMARKS]);
    for (const { detail } of report.checks.slice(1)) expect(detail).toContain("SIGABRT");
  });
});
