// The work that each release is given when its fixtures are recorded, and that the tests go on from.
import { readFileSync } from "node:fs";

export const RELEASES = [
  { number: 1, commit: "1ae98ac" },
  { number: 2, commit: "472b743" },
];

/** The parts that a release was given. A part's `since` is the first release that has it in its fixtures. */
export const givenTo = (release, parts) => parts.filter(({ since = 1 }) => since <= release.number);

// The service.

export const API_KEY = "a-key-that-only-tests-will-use";
export const OWNER = "shop";
export const API_FLAGS = [
  ...["--api-key", `${OWNER}=${API_KEY}`],
  ...["--webhook-allow", "127.0.0.1", "--webhook-retries", "10m,10m"],
];
export const ENGINE_FLAGS = ["--slots", 2, "--context", 4096, "--kv-tokens", 8192];

/** A greedy completion of exactly `count` tokens. */
export const completion = (prompt, count, fields) => ({
  url: "/v1/completions",
  body: { prompt, max_tokens: count, ignore_eos: true, temperature: 0, ...fields },
});

export const IDEMPOTENT_JOB = {
  url: "/v1/chat/completions",
  body: { messages: [{ role: "user", content: "Hi" }], max_tokens: 4, ignore_eos: true },
  metadata: { order: "17" },
};
export const IDEMPOTENCY_KEY = "order-17";

/** A job with a `hook` sends its webhook to that path of the receiver, which refuses "/down". */
export const FINISHED_JOBS = [
  { name: "completed", job: IDEMPOTENT_JOB, idempotencyKey: IDEMPOTENCY_KEY },
  { name: "streamed", job: completion("Once", 4, { stream: true }) },
  { name: "failed", job: completion("Too long", 5000) },
  { name: "cancelled", job: completion("Never mind", 4000), cancel: true },
  { name: "delivered", job: completion("Delivered", 2), hook: "/up" },
  { name: "retrying", job: completion("Retrying", 2), hook: "/down" },
  { since: 2, name: "expired", job: { ...completion("Too late", 4000), timeout_seconds: 0.001 } },
  // A result of over 16 KiB is stored apart from its job.
  { since: 2, name: "long", job: completion("assistant".repeat(1900), 1, { echo: true }) },
];

export const RUNNING_JOB_TOKENS = 3000;

/** More than one group of 32. */
export const HOSTED_ROWS = 40;
export const ROW_TOKENS = 64;

/** A request for /v1/responses, which goes on from the response `previous` if there is one. */
export const turn = (input, previous, fields) => ({
  input,
  previous_response_id: previous?.id,
  max_output_tokens: 16,
  ...fields,
});
export const thirdTurn = (chain, fields) => turn("And then?", chain.at(-1), fields);

// `plateau batch`.

export const TABLE_ROWS = 24;

const csv = (rows, delimiter) =>
  [["id", "text"], ...Array.from({ length: rows }, (_, at) => [at, `café n°${at}`])]
    .map((cells) => `${cells.join(delimiter)}\r\n`)
    .join("");
const DESCRIBE = ["--prompt", "Describe {{text}}", "--system", "Be brief."];

/** `content` gives the file's bytes for a number of rows. Today's command needs `newFlags`, as the changelog says. */
const WINDOWS_1252_CSV = {
  about: "a Windows-1252 CSV",
  name: "in.csv",
  content: (rows) => Buffer.from(csv(rows, ";"), "latin1"),
  flags: [...DESCRIBE, "--temperature", 0],
  newFlags: ["--encoding", "windows-1252"],
};
const CSV = {
  about: "a CSV with no temperature given",
  name: "in.csv",
  content: (rows) => csv(rows, ","),
  flags: DESCRIBE,
};
/** A workbook's bytes differ each time that it is saved, so the file is among the fixtures. `python` makes it. */
const WORKBOOK = {
  about: "a workbook with formatted cells",
  name: "in.xlsx",
  python: `
book = openpyxl.Workbook()
book.active.append(["id", "invoice", "share", "price"])
for at in range(${TABLE_ROWS}):
    book.active.append([100 + at, 42 + at, (1 + at) / 32, 426.5 + at])
    for cell, code in zip(book.active[at + 2][1:], ['"INV-"0000', "0.0%", '"€"#,##0.00']):
        if at % 2 == 1: cell.number_format = code
book.save("in.xlsx")`,
  flags: ["--prompt", "Describe {{id}}: {{invoice}}, {{share}} of {{price}}", "--temperature", 0],
  /** Release 2 gave the prompt these rows' values, and not what the sheet shows. */
  hasNewPrompt: (row) => row % 2 === 1,
};

const LONG_ANSWERS = ["--max-tokens", ROW_TOKENS, "--ignore-eos"];
const SHORT_ANSWERS = ["--max-tokens", 4, "--ignore-eos"];
const LABELS = ["--schema", "schema.json", "--confidence", "--max-tokens", ROW_TOKENS];
export const SCHEMA = {
  type: "object",
  required: ["size"],
  additionalProperties: false,
  properties: { size: { enum: ["small", "large"] } },
};

/** Each leaves `OUTPUT.progress`. */
export const KILLED_RUNS = [
  { table: WINDOWS_1252_CSV, output: "out.jsonl", flags: LONG_ANSWERS },
  { since: 2, table: CSV, output: "sampled.jsonl", flags: LONG_ANSWERS },
  { since: 2, table: WORKBOOK, output: "formatted.jsonl", flags: LONG_ANSWERS },
];

/** Each leaves its output too. */
export const FINISHED_RUNS = [
  { since: 2, table: WINDOWS_1252_CSV, output: "windows-1252.csv", flags: SHORT_ANSWERS },
  { since: 2, table: CSV, output: "sampled.csv", flags: LABELS },
  { since: 2, table: WORKBOOK, output: "formatted.csv", flags: LABELS },
];

/** Release 2 constrained a chat to the choices, where today's command asks a question. */
const CHOICES = ["--choices", "small,large"];
export const CHOICES_RUNS = {
  killed: { since: 2, table: CSV, output: "choices-killed.csv", flags: [...CHOICES, "--confidence"] },
  finished: { since: 2, table: CSV, output: "choices.csv", flags: CHOICES },
};

/** The killed one has `savedRows` from an earlier run with --limit, and the rest as a batch on the server. */
export const SERVER_RUNS = {
  finished: { table: CSV, output: "fleet.csv", flags: SHORT_ANSWERS },
  killed: { table: CSV, output: "fleet.jsonl", flags: SHORT_ANSWERS, savedRows: 4 },
};

export const ONE_SLOT = [
  "--device",
  "cpu",
  "--threads",
  1,
  "--slots",
  1,
  "--context",
  512,
  "--kv-tokens",
  512,
];

export const argumentsOf = ({ table, output, flags }) => [table.name, "-o", output, ...table.flags, ...flags];

// The model cache.

/**
 * One with a `checkpoint` of test/support/models-checkpoints.js is imported, and the other is the tiny model's GGUF.
 * The tied model and the embedder are of the kinds that a release has got wrong.
 */
export const REPOSITORIES = [
  { name: "plateau-tests/tiny" },
  { since: 2, name: "plateau-tests/untied", checkpoint: "llama" },
  { since: 2, name: "plateau-tests/tied", checkpoint: "llama-3" },
  { since: 2, name: "plateau-tests/embedder", checkpoint: "qwen3", pooling: "last" },
];

/** What `startHub` takes, made by a release's own test helpers or by today's. */
export async function hubContent(
  { name, checkpoint, pooling },
  { checkpointFiles, sentenceFiles, tinyModel },
) {
  const files = checkpoint
    ? await checkpointFiles(checkpoint)
    : { "tiny-F32.gguf": readFileSync(await tinyModel()) };
  if (pooling) Object.assign(files, sentenceFiles(pooling, files["config.json"].hidden_size));
  return { [`${name}@main`]: files };
}
