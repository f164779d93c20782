// What a run's answers depend on. A progress file that was made with other inputs is refused.
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import type { RowSettings } from "../../batch/input/input.js";
import type { TextFile } from "../../batch/input/text-file.js";
import { type Identity, ProgressFile } from "../../batch/progress-file.js";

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
