// Runs a small and a large batch on the tiny model, and fails unless time is linear and memory flat. Linux only.
import { readFileSync } from "node:fs";
import { mkdtemp, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { addonPath } from "../../dist/addon/addon-build.js";
import { replaceFile } from "../../dist/batch/line-file.js";
import { integer } from "../../dist/cli/flags.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { python } from "../../test/batch/pandas.js";
import { DEVICE } from "../../test/support/device.js";
import { Dice } from "../../test/support/dice.js";
import { tinyModel } from "../../test/support/models.js";
import { plateau, startFleet } from "../../test/support/service.js";

const MIB = 2 ** 20;
const MOST_EXTRA_MIB = 64;
const MOST_SLOWDOWN = 1.1;
const SAMPLE_MS = 100;
const TICKS_IN_A_SECOND = 100;
const ENGINE = ["--threads", 1, "--slots", 16, "--context", 128];

const settings = new Command("scale")
  .option("--rows <n>", "rows in the small batch", integer(1), 50_000)
  .option("--times <n>", "how many times larger the other is", integer(2), 10)
  .option("--hosted", "go through --server, with an API, a worker and Redis")
  .option("--parquet", "read and write Parquet, where pandas makes the input and checks the output")
  .parse()
  .opts();

/** Short rows in no order, so that the batch's own work is as large a part of the whole as it can be. */
function* inputLines(rows) {
  const dice = new Dice(1);
  for (let index = 0; index < rows; index++) {
    const prompt = `Topic ${dice.int(10, 99)}, item ${dice.int(100_000, 999_999)}`;
    const body = { prompt, max_tokens: 2, temperature: 0 };
    yield JSON.stringify({ custom_id: `row-${index}`, method: "POST", url: "/v1/completions", body });
  }
}

async function checkOutput(path, rows) {
  let index = 0;
  for await (const line of (await open(path)).readLines()) {
    const { custom_id, response } = JSON.parse(line);
    if (custom_id !== `row-${index++}` || response.status_code !== 200)
      throw new Error(`A wrong row: ${line}`);
  }
  if (index !== rows) throw new Error(`${index} of ${rows} rows came back.`);
}

const JSONL = {
  extension: "jsonl",
  flags: [],
  write: (path, rows) => replaceFile(path, inputLines(rows)),
  check: (_input, output, rows) => checkOutput(output, rows),
};

/** pandas puts all the rows in one row group, which is the hardest case for memory. */
const PARQUET = {
  extension: "parquet",
  flags: ["--prompt", "Topic {{topic}}, item {{item}}", "--raw", "--max-tokens", 2, "--temperature", 0],
  write: (path, rows) =>
    python(`
import numpy
dice, rows = numpy.random.default_rng(1), ${rows}
pd.DataFrame({
    "id": 2**60 + numpy.arange(rows),
    "topic": dice.integers(10, 100, rows),
    "item": [f"{item:07d}" for item in dice.permutation(rows)],
    "opened": pd.to_datetime(dice.integers(1.6e9, 1.7e9, rows), unit="s"),
    "note": [dice.bytes(50).hex() for _ in range(rows)],
}).to_parquet(${JSON.stringify(path)})`),
  check: (input, output) =>
    python(`
before, after = map(pd.read_parquet, ${JSON.stringify([input, output])})
pd.testing.assert_frame_equal(after[before.columns], before)
assert after.answer.notna().all() and after.error.isna().all()`),
};

function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** Keeps each process's CPU time and the kernel's high-water mark of its memory. A child is an engine. */
function watch(pids) {
  const usage = {};
  const read = (name, pid) => {
    const [user, system] = procFile(pid, "stat").split(") ").at(-1).split(" ").slice(11, 13).map(Number);
    const peakBytes = readProcessMemory(pid)?.peakRssBytes;
    if (user >= 0 && peakBytes)
      usage[name] = { cpu: (user + system) / TICKS_IN_A_SECOND, mib: peakBytes / MIB };
  };
  const sample = () => {
    for (const [name, pid] of Object.entries(pids)) {
      read(name, pid);
      const [child] = procFile(pid, `task/${pid}/children`).split(" ");
      if (child && name !== "Redis") read("engine", child);
    }
  };
  const timer = setInterval(sample, SAMPLE_MS);
  return () => {
    clearInterval(timer);
    return usage;
  };
}

async function measure(rows, folder) {
  const format = settings.parquet ? PARQUET : JSONL;
  const [input, output] = ["in", "out"].map((name) => join(folder, `${name}-${rows}.${format.extension}`));
  await format.write(input, rows);
  const fleet = settings.hosted ? await startFleet({ workerFlags: ENGINE }) : undefined;
  try {
    const where = fleet
      ? ["--server", fleet.url]
      : ["--model", await tinyModel(), "--device", DEVICE, ...ENGINE];
    const startedAt = performance.now();
    const command = plateau(["batch", input, "-o", output, ...format.flags, ...where]);
    const service = fleet && { API: fleet.api.pid, worker: fleet.workers[0].pid, Redis: fleet.redis.pid };
    const stop = watch({ command: command.pid, ...service });
    const code = await command.exited;
    const [seconds, usage] = [(performance.now() - startedAt) / 1000, stop()];
    if (code !== 0) throw new Error(command.output());
    await format.check(input, output, rows);
    const sum = (field) => Object.values(usage).reduce((total, part) => total + part[field], 0);
    const all = { cpu: sum("cpu"), mib: sum("mib") };
    console.log(`${rows} rows: ${seconds.toFixed(1)} s, ${Math.round(rows / seconds)} rows/s`);
    for (const [name, { cpu, mib }] of Object.entries({ ...usage, all })) {
      console.log(
        `  ${name.padEnd(8)}${cpu.toFixed(1).padStart(8)} CPU s${mib.toFixed(1).padStart(8)} MiB at peak`,
      );
    }
    return { seconds, ...all };
  } finally {
    await fleet?.stop();
  }
}

await addonPath();
const folder = await mkdtemp(join(tmpdir(), "plateau-scale-"));
try {
  const small = await measure(settings.rows, folder);
  const large = await measure(settings.rows * settings.times, folder);
  const [time, cpu, extra] = [large.seconds / small.seconds, large.cpu / small.cpu, large.mib - small.mib];
  const mostTime = MOST_SLOWDOWN * settings.times;
  console.log(
    `Time: ${time.toFixed(2)} times (at most ${mostTime.toFixed(1)}); CPU: ${cpu.toFixed(2)} times`,
  );
  console.log(`Memory: ${extra.toFixed(1)} MiB more (at most ${MOST_EXTRA_MIB})`);
  if (time > mostTime || extra > MOST_EXTRA_MIB) process.exitCode = 1;
} finally {
  await rm(folder, { recursive: true });
}
