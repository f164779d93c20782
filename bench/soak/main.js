// `npm run soak`: a long, seeded mix of work, which fails if Plateau's memory grows. Linux only, as it reads /proc.
import { existsSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Command, Option } from "commander";
import { integer, milliseconds } from "../../dist/cli/flags.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { DEVICE } from "../../test/support/device.js";
import { hybridModel, tinyAdapter, tinyModel, wideVocabularyModel } from "../../test/support/models.js";
import { seeingModel } from "../../test/support/seeing-models.js";
import { drive } from "./drive.js";
import { startPeer } from "./llama-server.js";
import { MIXES } from "./mix.js";
import { startPlateau } from "./plateau.js";
import { mib, svgOf, tableOf } from "./report.js";
import { failuresOf } from "./verdict.js";

// Ending through `exit` stops the servers too.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const SUBJECTS = {
  plateau: startPlateau,
  "llama-server": (settings, files) => startPeer(settings, files, []),
  "llama-server-no-cache": (settings, files) => startPeer(settings, files, ["--cache-ram", "0"]),
};
const GENERATED = {
  wide: wideVocabularyModel,
  tiny: tinyModel,
  hybrid: () => hybridModel("qwen35", { type: "Q8_0" }),
};

const choice = (flags, description, choices, fallback = choices[0]) =>
  new Option(flags, description).choices(choices).default(fallback);

const { only, peerTime, out, svg, ...settings } = new Command("soak")
  .option("--jobs <n>", "how many jobs", integer(40), 20_000)
  .option("--from <n>", "the job that growth is measured from (default: 2,000, or half)", integer(1))
  .option("--seed <n>", "chooses the work", integer(0, 2000), 1)
  .addOption(choice("--mix <name>", "the kinds of work", Object.keys(MIXES)))
  .option("--concurrency <n>", "the most jobs in flight", integer(1), 32)
  .option("--model <model>", 'a GGUF file, or a generated model: "wide", "tiny" or "hybrid"', "wide")
  .option("--device <device>", "where the model runs", DEVICE)
  .option("--threads <n>", "the engine's CPU threads", integer(1), 1)
  .option("--slots <n>", "sequences at once", integer(4), 16)
  .addOption(choice("--store <kind>", "Plateau's store; s3 starts SeaweedFS", ["folder", "s3"]))
  .addOption(choice("--collector <state>", "an OTLP collector for Plateau", ["off", "up", "down"]))
  .addOption(
    choice("--only <servers...>", "the servers to run", Object.keys(SUBJECTS), Object.keys(SUBJECTS)),
  )
  .option("--peer-time <time>", "end a run of llama-server early, after this long", milliseconds)
  .option("--out <folder>", "where each server's samples are kept", join(defaultCacheDir(), "soak"))
  .option("--svg <file>", "where the chart goes (default: soak.svg beside the samples)")
  .parse()
  .opts();
settings.from ??= Math.min(2000, Math.floor(settings.jobs / 2));
if (settings.from >= settings.jobs * 0.9)
  throw new Error("--from must leave a tenth of the jobs to measure.");

const model = (await GENERATED[settings.model]?.()) ?? settings.model;
const files = {
  model,
  adapter: await tinyAdapter(1, { base: model }),
  hybrid: (await seeingModel("qwen35", "Q8_0")).path,
};
// Runs of the same work share a chart, even when they were made apart.
const { mix, jobs, seed, concurrency, slots, device } = settings;
const work = JSON.stringify({ mix, jobs, seed, concurrency, slots, device, model: settings.model });
const recordPath = (name) => join(out, `${name}.json`);
await mkdir(out, { recursive: true });

function showProgress({ job, ...readings }, seconds) {
  const parts = Object.entries(readings).map(([name, bytes]) => `${name} ${mib(bytes)}`);
  console.error(`  job ${job}, ${Math.round(seconds)} s: ${parts.join(", ")}`);
}

for (const name of only) {
  console.log(`\n${name}`);
  const subject = await SUBJECTS[name](settings, files);
  const mostMs = name === "plateau" ? undefined : peerTime;
  const record = await drive(subject, settings, showProgress, mostMs).finally(() => subject.stop());
  await writeFile(recordPath(name), JSON.stringify({ work, ...record }));
  const failures = failuresOf(record, settings);
  console.log([tableOf(record, settings), ...failures].join("\n"));
  if (name !== "plateau") continue;
  console.log(failures.length > 0 ? "The soak failed." : "The soak passed.");
  if (failures.length > 0) process.exitCode = 1;
}

const records = Object.keys(SUBJECTS)
  .filter((name) => existsSync(recordPath(name)))
  .map((name) => [name, JSON.parse(readFileSync(recordPath(name), "utf8"))])
  .filter(([, record]) => record.work === work && record.samples.length > 1);
if (records.length > 0) {
  const chartPath = svg ?? join(out, "soak.svg");
  await writeFile(chartPath, svgOf(Object.fromEntries(records), settings));
  console.log(`\nThe chart is in ${chartPath}`);
}
