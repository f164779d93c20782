// What a run's answers depend on. A progress file that was made with other inputs is refused.
import { createHash, hash } from "node:crypto";
import { existsSync } from "node:fs";
import { open } from "node:fs/promises";
import type { RowSettings } from "../../batch/input/input.js";
import type { TextFile } from "../../batch/input/text-file.js";
import { readBlocks } from "../../batch/lines.js";
import { type Identity, ProgressFile } from "../../batch/progress-file.js";
import { partsOf } from "../../model/gguf/split.js";

const SAMPLES = 1024;
const SAMPLE_BYTES = 32 * 2 ** 10;

/** Digests up to 32 MiB of each part, spread evenly. Weights that differ at all differ nearly everywhere. */
export async function fingerprint(ggufPath: string): Promise<string> {
  const digest = createHash("sha256");
  for (const path of partsOf(ggufPath)) {
    await using file = await open(path, "r");
    const { size } = await file.stat();
    const stride = Math.max(SAMPLE_BYTES, Math.ceil(size / SAMPLES));
    digest.update(`${size}:`);
    for (let start = 0; start < size; start += stride) {
      for await (const block of readBlocks(file, { start, end: start + SAMPLE_BYTES })) digest.update(block);
    }
  }
  return digest.digest("hex");
}

/** The keys are stored in progress files, and are the words that a refusal uses. */
export function identityOfRows(input: TextFile, { prompt, system, raw, defaults }: RowSettings): Identity {
  const identity: Identity = { "the input": input.digest, "--encoding": input.encoding };
  for (const [name, value] of Object.entries({ prompt, system, raw, ...defaults })) {
    identity[name === "response_format" ? "--schema" : `--${name.replaceAll("_", "-")}`] = value;
  }
  return identity;
}

/** Digests keep the header short, and keep prompts out of it. */
function digested(identity: Identity): Identity {
  const given = Object.entries(identity).filter(([, value]) => value != null);
  return Object.fromEntries(
    given.map(([name, value]) => [name, hash("sha256", JSON.stringify(value)).slice(0, 32)]),
  );
}

export async function openProgress(path: string, inputs: Identity, rows: number, restart: boolean) {
  const identity = digested(inputs);
  const earlier = restart || !existsSync(path) ? undefined : await ProgressFile.identityOf(path);
  // A progress file with no rows, as when the model would not load, is simply replaced.
  if (!earlier || (await ProgressFile.isBlank(path))) await ProgressFile.create(path, identity);
  else {
    const changed = Object.keys({ ...identity, ...earlier }).filter(
      (name) => earlier[name] !== identity[name],
    );
    if (changed.length > 0) {
      throw new Error(
        `Since the rows in ${path} were made, ${new Intl.ListFormat("en").format(changed)} changed. ` +
          "Undo that, give -o another name, or add --restart to discard them.",
      );
    }
  }
  return ProgressFile.open(path, rows);
}
