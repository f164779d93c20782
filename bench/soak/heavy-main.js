// `npm run soak:heavy`: fails if the heaviest legal work takes `plateau serve` past its plan, or hurts a bystander.
import { Command } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { DEVICE } from "../../test/support/device.js";
import { tinyModel } from "../../test/support/models.js";
import { seeingModel } from "../../test/support/seeing-models.js";
import { runHeavyMix } from "./heavy.js";
import { heavyTableOf, mib } from "./report.js";
import { heavyFailuresOf } from "./verdict.js";

// Ending through `exit` stops the servers too.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const settings = new Command("soak:heavy")
  .option("--readers <n>", "of one maximal result, and then ten times as many", integer(2), 20)
  .option("--streams <n>", "event streams that stay open", integer(1), 2000)
  .option("--bodies <n>", "jobs of 4 MiB, and as many batch rows", integer(1), 50)
  .option("--replies <n>", "jobs with the most logprobs that a reply may have", integer(1), 4)
  .option("--pictures <n>", "jobs for each of the largest pictures and PDFs", integer(1), 8)
  .option("--model <path>", "a GGUF file (default: a tiny generated model)")
  .option("--device <device>", "where the model runs", DEVICE)
  .option("--threads <n>", "the engine's CPU threads", integer(1), 1)
  .parse()
  .opts();

const showPhase = (name, { all }) => console.error(`  ${name}: ${mib(all)} MiB`);
const model = settings.model ?? (await tinyModel());
const hybrid = (await seeingModel("qwen35", "Q8_0")).path;
const record = await runHeavyMix(settings, { model, hybrid }, showPhase);
const failures = heavyFailuresOf(record);
console.log([heavyTableOf(record), ...failures].join("\n"));
console.log(failures.length > 0 ? "The heavy mix failed." : "The heavy mix passed.");
process.exit(failures.length > 0 ? 1 : 0);
