// The model that runs when none is named, and what to tell a user whose stored work was for another.
import { quote } from "../protocol/request-check.js";
import type { StrandedWork } from "../queue/stranded.js";

export const DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM3-3B:Q8_0";

/** The default of releases 1 and 2, by the name that it is served under. Their data folders and batches may wait for it. */
const EARLIER_NAME = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
export const EARLIER_DEFAULT_MODEL = `hf:${EARLIER_NAME}:Q8_0`;

export function strandedNotice({ model, jobs, hasBatchRows }: StrandedWork): string {
  const work = [jobs > 0 && (jobs === 1 ? "1 job" : `${jobs} jobs`), hasBatchRows && "rows of a batch"];
  const [which, flag] =
    model === EARLIER_NAME
      ? ["is no longer the default", `--model ${EARLIER_DEFAULT_MODEL}`]
      : ["is not served now", "the --model that served it"];
  return (
    `This data folder has work waiting for ${quote(model)}, which ${which}: ${work.filter(Boolean).join(", and ")}. ` +
    `To run it, start again with ${flag}.`
  );
}
