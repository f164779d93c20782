// Bounds on a single request. Each has a flag of the same name.

export interface Limits {
  maxRequestBytes: number;
  maxJsonDepth: number;
  maxSchemaBytes: number;
  maxSchemaDepth: number;
  maxStopStrings: number;
  maxTopLogprobs: number;
}

export const DEFAULT_LIMITS: Readonly<Limits> = {
  maxRequestBytes: 4 * 2 ** 20,
  maxJsonDepth: 64,
  maxSchemaBytes: 256 * 2 ** 10,
  maxSchemaDepth: 32,
  maxStopStrings: 16,
  maxTopLogprobs: 20,
};

/** The answers of /tokenize and /detokenize. These two have no flag, as the processes' plans count on them. */
export const MOST_ANSWER_TOKENS = 2 ** 20;
export const MOST_ANSWER_TEXT_BYTES = 4 * 2 ** 20;
