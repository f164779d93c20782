// What a run's answers depend on. A progress file that was made with other inputs is refused, or brought up to date.
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { type Identity, ProgressFile } from "../../batch/progress-file.js";
import { type RowResult, replyOf } from "../../batch/row.js";
import { resultsThatHold } from "../../batch/update.js";
import { stringifyJson } from "../../protocol/json.js";
import type { Source, Survey } from "./survey.js";

const FLAG_OF_FIELD: Record<string, string> = {
  response_format: "--schema",
  structured_outputs: "--choices",
};

/** The user's flags of the same names. */
export interface ResumeFlags {
  restart?: boolean;
  retryFailed?: boolean;
  update?: boolean;
}

interface Run {
  source: Source;
  survey: Survey;
  flags: ResumeFlags;
  /** No saved answer holds once any of this has changed. */
  ofBackend: Identity;
}

/** The keys are stored in progress files, and are the words that a refusal uses. */
function identityOfRows({ files }: Survey, { settings, sheet }: Source): Identity {
  const { defaults, ...templates } = settings;
  const identity: Identity = {
    "the input": files.map(({ digest }) => digest).join(),
    "--encoding": [...new Set(files.flatMap(({ encoding }) => encoding ?? []))].join() || undefined,
  };
  for (const [name, value] of Object.entries({ sheet, ...templates, ...defaults }))
    identity[FLAG_OF_FIELD[name] ?? `--${name.replaceAll("_", "-")}`] = value;
  return identity;
}

/** Digests keep the header short, and keep prompts out of it. */
function digested(identity: Identity): Identity {
  const given = Object.entries(identity).filter(([, value]) => value != null);
  return Object.fromEntries(
    given.map(([name, value]) => [name, hash("sha256", stringifyJson(value)).slice(0, 32)]),
  );
}

function refusal(path: string, changed: string[], fix: string): Error {
  const what = new Intl.ListFormat("en").format(changed);
  return new Error(
    `Since the rows in ${path} were made, ${what} changed. ${fix}, give -o another name, or add --restart to discard them.`,
  );
}

/** Rewrites the file with the results that still hold, in one step. A refusal or a kill leaves it as it was. */
async function update(path: string, identity: Identity, changed: string[], run: Run): Promise<void> {
  const { survey, source, flags } = run;
  await using saved = await ProgressFile.open(path, await ProgressFile.rowsIn(path));
  if (saved.rows > (source.limit ?? Infinity))
    throw refusal(path, changed, "Those past --limit would be lost. Leave out --limit");
  // A batch line may set its own limit, so only a record's is sure to be the flag's.
  const { prompt, defaults } = source.settings;
  const newLimit = flags.update || prompt === undefined ? Infinity : Number(defaults.max_tokens ?? Infinity);
  function check(result: RowResult): void {
    if (!result.stamp && replyOf(result))
      throw refusal(
        path,
        changed,
        "Release 1 made them, and kept no record of their requests. Undo the change",
      );
    if ((result.stamp?.maxTokens ?? 0) > newLimit)
      throw refusal(path, changed, "--retry-failed takes only a higher one. Raise it");
  }
  await ProgressFile.create(path, identity, resultsThatHold(saved, survey.rows, dirname(path), check));
}

export async function openProgress(path: string, run: Run): Promise<ProgressFile> {
  const { survey, source, flags, ofBackend } = run;
  const identity = digested({ ...identityOfRows(survey, source), ...ofBackend });
  const earlier = flags.restart || !existsSync(path) ? undefined : await ProgressFile.identityOf(path);
  // A progress file with no rows, as when the model would not load, is simply replaced.
  if (!earlier || (await ProgressFile.isBlank(path))) await ProgressFile.create(path, identity);
  else {
    const changed = Object.keys({ ...identity, ...earlier }).filter(
      (name) => earlier[name] !== identity[name],
    );
    if (changed.some((name) => name in ofBackend)) throw refusal(path, changed, "Undo that");
    const isRetry = flags.retryFailed && changed.join() === "--max-tokens";
    if (changed.length > 0 && !flags.update && !isRetry)
      throw refusal(path, changed, "Add --update to run the rows whose requests are new. Or undo that");
    if (changed.length > 0) await update(path, identity, changed, run);
  }
  return ProgressFile.open(path, survey.total);
}
