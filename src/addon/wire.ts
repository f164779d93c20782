// The messages that cross to the native engine. native/wire/ is the other end.

export type TokenId = number;

export interface ModelFacts {
  architecture: string;
  layers: number;
  trainedContext: number;
  vocabularySize: number;
  /** T5 and its kind: the prompt goes to an encoder, so it cannot be echoed, scored or shared. */
  encoderDecoder: boolean;
  slidingWindow: boolean;
  /** The largest pool that the devices can address, whatever memory they have. */
  mostKvTokens: number;
  bos: TokenId | null;
  eos: TokenId | null;
  addsBos: boolean;
  addsEos: boolean;
  /** SentencePiece puts a space before each run of text. */
  addsSpacePrefix: boolean;
  chatTemplate: string | null;
  toolTemplate: string | null;
}

export interface Sampling {
  /** 0 is greedy. */
  temperature: number;
  /** 0 keeps every token. */
  topK: number;
  topP: number;
  minP: number;
  repetitionPenalty: number;
  presencePenalty: number;
  frequencyPenalty: number;
  /** At most 1,024 entries. */
  logitBias: [TokenId, number][];
  /** A safe integer. Each sequence draws from a stream of its own. */
  seed: number;
  ignoreEos: boolean;
}

/** One prompt, and what to generate from it. */
export interface EngineJob {
  prompt: Int32Array;
  /** 0 only scores the prompt. */
  maxTokens: number;
  /** How many answers to return. Each takes a slot. */
  choices: number;
  /** Above 1, a beam search of this width, which takes no stop strings, logprobs or grammar. */
  beams: number;
  lengthPenalty: number;
  sampling: Sampling;
  /** Each of 1 to 1,024 bytes. */
  stop: string[];
  /** How many alternatives to give beside each generated token's logprob; null for no logprobs. */
  logprobs: number | null;
  /** The same, for the prompt's tokens. */
  promptLogprobs: number | null;
  /** A compiled grammar (native/grammar/) that every choice must follow. */
  grammar: Uint8Array | null;
  /** An index into the session's adapters. */
  adapter: number | null;
  /** Lower runs sooner. */
  priority: number;
  /** Report tokens as they come, instead of at the end. */
  stream: boolean;
}

/** Raw log-probabilities for a run of tokens. With n alternatives, token i has entries [i*n, (i+1)*n), best first. */
export interface Scores {
  logprobs: Float32Array;
  topTokens: Int32Array;
  topLogprobs: Float32Array;
}

export type FinishReason = "stop" | "length";

/** The next tokens of one choice. They include an end-of-generation token and those of a stop string. */
export interface Progress {
  choice: number;
  tokens: Int32Array;
  scores: Scores | null;
  /**
   * How many bytes of the choice's text are final, from its start. The text is `Vocabulary.piece` of each
   * token. The count stops short of a possible stop string or a half-written character.
   */
  settledBytes: number;
  finish: FinishReason | null;
}

export interface JobEnd {
  /** "refused" is the request's fault, "failed" the engine's. */
  ending: "completed" | "cancelled" | "refused" | "failed";
  code: string;
  message: string;
  kvTokensReserved: number;
  kvTokensPeak: number;
  kvTokensShared: number;
  kvBytesPeak: number;
  scratchBytesPeak: number;
  retainedBytes: number;
}

/** Counters run from the start of the session. */
export interface EngineStats {
  steps: number;
  jobsWaiting: number;
  jobsRunning: number;
  slotsUsed: number;
  kvTokensUsed: number;
  scratchBytesUsed: number;
  promptTokensComputed: number;
  promptTokensShared: number;
  tokensGenerated: number;
  /** Those that a draft had guessed, and that so took no step of their own. */
  draftTokensAccepted: number;
  /** Times that the live batch drained and something was still held. */
  auditFailures: number;
  /** For each GPU: our buffers, and those together with what the driver took while the model loaded. */
  devices: { name: string; bufferBytes: number; usedBytes: number }[];
}
