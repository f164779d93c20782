// Counts the prompt tokens of a file's rows, and how many of them sharing saves. It reads no weights.
import { readRows } from "../../batch/first-pass.js";
import type { LineFile } from "../../batch/line-file.js";
import { isRejected } from "../../batch/row.js";
import type { EngineOptions } from "../../plan/options.js";
import { PlateauError } from "../../protocol/errors.js";
import { openWithoutWeights } from "../../runner/loaded-model.js";
import { commonPrefixLength } from "../../system/common-prefix.js";
import { progressReporter } from "../../system/progress.js";
import type { BadLines } from "./survey.js";

export interface TokenCount {
  promptTokens: number;
  savedTokens: number;
}

/** The rows are sorted, so a prompt shares its longest prefix with the one just before it. */
export async function countTokens(
  rows: LineFile,
  engine: EngineOptions,
  badLines: BadLines,
  signal: AbortSignal,
): Promise<TokenCount> {
  const prompts = await openWithoutWeights(engine, { signal, onProgress: progressReporter() });
  const total = { promptTokens: 0, savedTokens: 0 };
  let previous: { model: string; tokens: ArrayLike<number> } | undefined;
  try {
    for await (const row of readRows(rows)) {
      signal.throwIfAborted();
      if (isRejected(row)) continue;
      const model = row.request.body.model ?? prompts.model.name;
      try {
        for (const tokens of await prompts.promptTokens(row.request)) {
          const canShare = engine.prefixSharing !== false && previous?.model === model;
          const shared = previous && canShare ? commonPrefixLength(previous.tokens, tokens) : 0;
          total.promptTokens += tokens.length;
          // The last token is always computed, since its logits start the answer.
          total.savedTokens += Math.min(shared, tokens.length - 1);
          previous = { model, tokens };
        }
      } catch (error) {
        if (!(error instanceof PlateauError) || error.status >= 500) throw error;
        badLines.add(row.line, error.message);
      }
    }
    return total;
  } finally {
    await prompts.close();
  }
}
