// What a run's answers depend on, as its progress file's header has it.
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import type { RowSettings } from "../../batch/input/requests.js";
import { type Identity, ProgressFile } from "../../batch/progress-file.js";
import { stringifyJson } from "../../protocol/json.js";
import type { InputScan } from "./input-scan.js";

export const THE_MODEL = "the model";
const QUESTIONS = "the questions or their examples";

const NAME_OF_FIELD: Record<string, string> = {
  response_format: "--schema",
  structured_outputs: "--choices",
  questions: QUESTIONS,
};

/** The keys are stored in progress files, and are the words that a refusal uses. */
function identityOfSettings(settings: RowSettings): Identity {
  // Like a larger context, --truncate is the cure for rows that were too long, and no reason to run the others again.
  const { defaults, truncate: _, ...templates } = settings;
  // So is --allow-loops, for rows that repeated themselves.
  const fields = Object.entries({ ...templates, ...defaults, fail_on_loop: undefined });
  return Object.fromEntries(
    fields.map(([name, value]) => [NAME_OF_FIELD[name] ?? `--${name.replaceAll("_", "-")}`, value]),
  );
}

/** Digests keep the header short, and keep prompts out of it. */
function digested(identity: Identity): Identity {
  const given = Object.entries(identity).filter(([, value]) => value != null);
  return Object.fromEntries(
    given.map(([name, value]) => [name, hash("sha256", stringifyJson(value)).slice(0, 32)]),
  );
}

export function identityOf({ files, source: { settings, sheet } }: InputScan, ofBackend: Identity): Identity {
  return digested({
    "the input": files.map(({ digest }) => digest).join(),
    "--encoding": [...new Set(files.flatMap(({ encoding }) => encoding ?? []))].join() || undefined,
    "--sheet": sheet,
    ...identityOfSettings(settings),
    ...ofBackend,
  });
}

/** Whether the saved rows had these templates and choices. */
export function asksTheSame(earlier: Identity, settings: RowSettings): boolean {
  const identity = digested(identityOfSettings(settings));
  return ["--prompt", "--system", "--raw", "--choices"].every((name) => earlier[name] === identity[name]);
}

/** None for a progress file with no rows, as when the model would not load. */
export async function earlierIdentity(path: string): Promise<Identity | undefined> {
  if (!existsSync(path)) return undefined;
  const { identity, isBlank } = await ProgressFile.readHeader(path);
  return isBlank ? undefined : identity;
}

/** The keys that differ. With no model named for a server, the saved answers themselves say which model it was. */
export function changesBetween(earlier: Identity, identity: Identity): string[] {
  const names = Object.keys({ ...identity, ...earlier });
  return names.filter((name) => earlier[name] !== identity[name] && (name !== THE_MODEL || name in identity));
}

/** Releases 1 and 2 sampled a table's rows when no temperature was given. Such a run has none in its identity. */
export function wasSampledByDefault(earlier: Identity): boolean {
  return "--prompt" in earlier && !["--embed", "--temperature", QUESTIONS].some((name) => name in earlier);
}
