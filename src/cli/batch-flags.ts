// The flags of `plateau batch`, beside the engine's.
import { type Command, Option } from "commander";
import { parse } from "csv-parse/sync";
import { addFlags, decimal, flag, integer, size } from "./flags.js";

/** `earlier` has no default, since --config knows a flag that repeats by the length of its parser. */
const collect = (text: string, earlier: string[] | undefined) => [...(earlier ?? []), text];

/** Each sets the request field of the same name. */
export const REQUEST_FLAGS = [
  flag("--max-tokens <n>", "longest answer", integer(0)),
  flag("--temperature <t>", "0 is greedy, and is the default with --prompt", decimal),
  flag("--top-p <p>", "nucleus sampling", decimal),
  flag("--top-k <n>", "keep the n likeliest tokens", integer(-1)),
  flag("--min-p <p>", "drop tokens below this share of the likeliest", decimal),
  flag("--presence-penalty <x>", "as in OpenAI's API", decimal),
  flag("--frequency-penalty <x>", "as in OpenAI's API", decimal),
  flag("--repetition-penalty <x>", "as in vLLM's API", decimal),
  flag("--seed <n>", "reproduces answers under the same batching", integer(Number.MIN_SAFE_INTEGER)),
  flag("--stop <text>", "ends an answer; may repeat").argParser(collect),
  flag("--ignore-eos", "always generate --max-tokens"),
];

/** A line of CSV, so that a choice in quotes may hold a comma. */
function choiceList(text: string): string[] {
  const choices = [...new Set(parse(text, { trim: true, relax_quotes: true }).flat())];
  if (choices.length < 2 || choices.includes(""))
    throw new Error("It must be two or more choices, as in a,b,c.");
  return choices;
}

function accuracy(text: string): number {
  const value = text.endsWith("%") ? decimal(text.slice(0, -1)) / 100 : decimal(text);
  if (value <= 0 || value >= 1) throw new Error("It must be between 0 and 1, such as 0.95.");
  return value;
}

export function addBatchFlags(command: Command): Command {
  const ofGeneration = ["prompt", "system", "raw", "schema", "choices", "questions", "confidence"];
  const sampling = REQUEST_FLAGS.map((option) => option.attributeName());
  command.argument(
    "<input...>",
    "OpenAI batch JSONL; with --prompt, tables, texts, pictures or PDFs, or folders or patterns of them, here or at s3://; - is standard input",
  );
  addFlags(command, "Options:", [
    flag("-o, --output <file>", "a table if it is named .csv, .tsv, .xlsx or .parquet, and otherwise JSONL"),
    flag("--limit <n>", "run only the first n rows; with no -o, print their prompts and answers", integer(1)),
    flag("--dry-run", "check the rows and count their tokens, and stop"),
    flag("--estimate", "as --dry-run, and time a sample to give the whole run's time"),
    flag("--retry-failed", "run the failed rows again, with a higher --max-tokens if you give one"),
    // No variable sets these two, since every run would then discard saved work.
    new Option("--update", "after a change, keep the answers whose requests are the same, and run the rest"),
    new Option("--restart", "discard the saved rows, and replace the output").conflicts("update"),
    flag("--server <url>", "have this server's workers run the rows"),
    flag("--api-key <secret>", "the key for --server"),
  ]);
  addFlags(command, "Input:", [
    flag("--prompt <template>", "makes a request of each record, such as 'Classify: {{text}}'"),
    flag("--system <template>", "a system message before the prompt"),
    flag("--raw", "send the prompt as plain text, with no chat template").conflicts("system"),
    flag("--embed <template>", "gives each record the embedding of this text").conflicts([
      ...ofGeneration,
      ...sampling,
    ]),
    flag("--truncate", "cut the longest fields of a row that is too long for the model"),
    flag(
      "--split <tokens>",
      "a row for each piece of a long field, of at most this many tokens",
      integer(8, 2 ** 17),
    ).conflicts("gold"),
    flag("--documents", "take each file as a document, even one that could be a table"),
    flag("--sheet <name>", "the sheet of a workbook; by default, the first with the prompt's fields"),
    flag("--encoding <name>", "of an input that is not UTF-8, such as windows-1252 or shift_jis"),
    flag(
      "--max-unpacked-bytes <size>",
      "of a compressed input; 256MB or 100 times its size, whichever is more",
      size,
    ),
  ]);
  addFlags(command, "Labels:", [
    flag("--choices <a,b,c>", "labels each record with the likeliest of these", choiceList).conflicts(
      "schema",
    ),
    flag("--questions <file>", "typed questions about each record, in YAML or JSON").conflicts([
      "choices",
      "schema",
      "raw",
    ]),
    flag("--examples <file>", "a table of labelled records, with a column for each question").conflicts(
      "raw",
    ),
    flag(
      "--gold <column>",
      "the right answers, to measure the accuracy; or NAME=COLUMN, which may repeat",
    ).argParser(collect),
    flag(
      "--target-accuracy <share>",
      "mark the rows under the confidence that reaches this accuracy",
      accuracy,
    ),
    flag("--report <file>", "write the accuracy and the spread of labels as one HTML page"),
  ]);
  addFlags(command, "Answers:", [
    flag("--schema <file>", "a JSON schema that every answer follows"),
    flag("--allow-loops", "let an answer repeat itself, where its row would otherwise fail"),
    flag("--columns", "a column for each field of the answer"),
    flag("--confidence", "as --columns, with the probability of each enum or boolean"),
  ]);
  return addFlags(command, "For rows that do not set their own:", REQUEST_FLAGS);
}
