// Attribute names. The gen_ai.* conventions have left the semantic-conventions package, so they are kept here.

export const SCOPE = "plateau";

export const GEN_AI = {
  operation: "gen_ai.operation.name",
  provider: "gen_ai.provider.name",
  requestModel: "gen_ai.request.model",
  responseId: "gen_ai.response.id",
  responseModel: "gen_ai.response.model",
  finishReasons: "gen_ai.response.finish_reasons",
  inputTokens: "gen_ai.usage.input_tokens",
  outputTokens: "gen_ai.usage.output_tokens",
  cachedInputTokens: "gen_ai.usage.cache_read.input_tokens",
} as const;

export const PLATEAU = {
  jobId: "plateau.job.id",
  batchId: "plateau.batch.id",
  rowLine: "plateau.row.line",
  status: "plateau.status",
  engineAttempts: "plateau.engine.attempts",
  webhookAttempt: "plateau.webhook.attempt",
  /** Followed by the name of a receipt's field. */
  memoryPrefix: "plateau.memory.",
} as const;

export const ERROR_TYPE = "error.type";
export const SERVER_ADDRESS = "server.address";
export const HTTP_STATUS = "http.response.status_code";
export const QUEUE_NAME = "messaging.destination.name";
