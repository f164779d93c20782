// Sets up a run on documents, if that is what the inputs are. Its folder may also hold the run's own files.
import { findDocuments } from "../../batch/documents/choice.js";
import { usesField } from "../../batch/documents/records.js";
import { among } from "../../batch/input/paths.js";
import { draftOf } from "../../batch/line-file.js";
import { fieldsOf } from "../../batch/table/template.js";
import { pathsAround } from "./destination.js";
import type { BatchFlags } from "./flag-values.js";
import type { Source } from "./input-scan.js";

function writtenFiles({ output, report }: BatchFlags): string[] {
  const ofOutput = output === undefined ? [] : Object.values(pathsAround(output));
  return [...ofOutput, report ?? []].flat().flatMap((path) => [path, draftOf(path)]);
}

function checkPrompt({ prompt = "", system = "", embed = "", raw, examples, split }: BatchFlags): void {
  const uses = (name: "text" | "image", ...templates: string[]) =>
    usesField(templates.flatMap(fieldsOf), name);
  if (uses("image", system, embed) || (raw && uses("image", prompt)))
    throw new Error("{{image}} goes in --prompt. It cannot be used in --system or --embed, or with --raw.");
  if (examples && uses("image", prompt))
    throw new Error("--examples cannot have pictures. Describe the labels in --questions.");
  if (split && !uses("text", prompt, system, embed))
    throw new Error("--split cuts a document's {{text}}, which the prompt does not have.");
}

/** A run on tables gets no `documents`. */
export async function withDocuments(source: Source, flags: BatchFlags): Promise<Source> {
  const settingsFiles = [flags.schema, flags.questions, flags.examples, flags.config].filter(
    (path) => path !== undefined,
  );
  const ownFiles = [...writtenFiles(flags), ...settingsFiles];
  // When a run goes on, the shell's own `*` names its output too. The progress file tells that from a slip.
  const isResumed =
    flags.output !== undefined && source.inputs.some(among([pathsAround(flags.output).progress]));
  const isOwn = among(isResumed ? ownFiles : settingsFiles);
  const inputs = source.inputs.filter((input) => !isOwn(input));
  const documents = await findDocuments({ ...source, inputs, ownFiles, isForced: flags.documents });
  if (!documents) return { ...source, ownFiles };
  checkPrompt(flags);
  const listed = new Set(documents.paths);
  return { ...source, documents, inputs: inputs.filter((input) => listed.has(input)) };
}
