// What a run's answers depend on, as its progress file's header has it.
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { type Identity, ProgressFile } from "../../batch/progress-file.js";
import { stringifyJson } from "../../protocol/json.js";
import type { Survey } from "./survey.js";

export const THE_MODEL = "the model";

const FLAG_OF_FIELD: Record<string, string> = {
  response_format: "--schema",
  structured_outputs: "--choices",
};

/** The keys are stored in progress files, and are the words that a refusal uses. */
function identityOfRows({ files, source: { settings, sheet } }: Survey): Identity {
  // Like a larger context, --truncate is the cure for rows that were too long, and no reason to run the others again.
  const { defaults, truncate: _, ...templates } = settings;
  const identity: Identity = {
    "the input": files.map(({ digest }) => digest).join(),
    "--encoding": [...new Set(files.flatMap(({ encoding }) => encoding ?? []))].join() || undefined,
  };
  for (const [name, value] of Object.entries({ sheet, ...templates, ...defaults }))
    identity[FLAG_OF_FIELD[name] ?? `--${name.replaceAll("_", "-")}`] = value;
  return identity;
}

/** Digests keep the header short, and keep prompts out of it. */
export function identityOf(survey: Survey, ofBackend: Identity): Identity {
  const parts = Object.entries({ ...identityOfRows(survey), ...ofBackend });
  const given = parts.filter(([, value]) => value != null);
  return Object.fromEntries(
    given.map(([name, value]) => [name, hash("sha256", stringifyJson(value)).slice(0, 32)]),
  );
}

/** None for a progress file with no rows, as when the model would not load. */
export async function earlierIdentity(path: string): Promise<Identity | undefined> {
  if (!existsSync(path)) return undefined;
  const identity = await ProgressFile.identityOf(path);
  return (await ProgressFile.isBlank(path)) ? undefined : identity;
}

/** The keys that differ. With no model named for a server, the saved answers themselves say which model it was. */
export function changesBetween(earlier: Identity, identity: Identity): string[] {
  const names = Object.keys({ ...identity, ...earlier });
  return names.filter((name) => earlier[name] !== identity[name] && (name !== THE_MODEL || name in identity));
}

/** Releases 1 and 2 sampled a table's rows when no temperature was given. Such a run has none in its identity. */
export function wasSampledByDefault(earlier: Identity): boolean {
  return "--prompt" in earlier && !("--embed" in earlier) && !("--temperature" in earlier);
}
