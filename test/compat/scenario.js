// The requests and commands that release 1 was given, which the tests go on from.
export const API_KEY = "a-key-that-only-tests-will-use";
export const OWNER = "shop";
export const API_FLAGS = [
  ...["--api-key", `${OWNER}=${API_KEY}`],
  ...["--webhook-allow", "127.0.0.1", "--webhook-retries", "10m,10m"],
];
export const ENGINE_FLAGS = ["--slots", 2, "--context", 4096, "--kv-tokens", 8192];

/** A greedy completion of exactly `count` tokens. */
export const completion = (prompt, count) => ({
  url: "/v1/completions",
  body: { prompt, max_tokens: count, ignore_eos: true, temperature: 0 },
});

export const IDEMPOTENT_JOB = {
  url: "/v1/chat/completions",
  body: { messages: [{ role: "user", content: "Hi" }], max_tokens: 4, ignore_eos: true },
  metadata: { order: "17" },
};
export const IDEMPOTENCY_KEY = "order-17";

export const RUNNING_JOB_TOKENS = 3000;

/** More than one chunk of 32. */
export const HOSTED_ROWS = 40;
export const OFFLINE_ROWS = 24;
export const ROW_TOKENS = 64;

/** The input is Windows-1252, since the name of its encoding is part of what a progress file checks. */
export const OFFLINE_INPUT = Buffer.from(
  `id;text\r\n${Array.from({ length: OFFLINE_ROWS }, (_, at) => `${at};café n°${at}\r\n`).join("")}`,
  "latin1",
);
export const OFFLINE_FLAGS = [
  ...["in.csv", "-o", "out.jsonl", "--prompt", "Describe {{text}}", "--system", "Be brief."],
  ...["--max-tokens", ROW_TOKENS, "--ignore-eos", "--temperature", 0],
  ...["--device", "cpu", "--threads", 1, "--slots", 1, "--context", 512, "--kv-tokens", 512],
];

export const HUB_REPOSITORY = "plateau-tests/tiny";
