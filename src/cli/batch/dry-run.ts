// --dry-run: counts the rows, their prompt tokens, and how many of those sharing saves. It reads no weights.
import { tmpdir } from "node:os";
import { TOO_LONG } from "../../batch/answers.js";
import { isRejected } from "../../batch/row.js";
import { count, countAndShare } from "../../batch/table/wording.js";
import { PlateauError } from "../../protocol/errors.js";
import { commonPrefixLength } from "../../system/common-prefix.js";
import type { Backend } from "./backend.js";
import { estimate } from "./estimate.js";
import { InputScan, type Source } from "./input-scan.js";
import { checkModel, type LocalEngine } from "./local-engine.js";
import { modelRenamer } from "./model-name.js";
import { withAdvice } from "./too-long.js";

interface TokenCount {
  promptTokens: number;
  savedTokens: number;
}

/** The rows are sorted, so a prompt shares its longest prefix with the one just before it. */
async function countTokens(scan: InputScan, engine: LocalEngine): Promise<TokenCount> {
  const { meter, signal, settings, pages } = scan.source;
  await using prompts = await engine.openWithoutWeights();
  const useLoadedModel = modelRenamer(prompts.model, meter);
  const total = { promptTokens: 0, savedTokens: 0 };
  let previous: { model: string; tokens: ArrayLike<number> } | undefined;
  // Until a question has been answered once, its request also has a prompt for an empty text. Rows do not repeat that.
  const emptyPrompts = await checkModel(prompts, scan.source);
  const isOwn = (tokens: Int32Array) =>
    !emptyPrompts.some((empty) => commonPrefixLength(empty, tokens) === tokens.length);
  for await (const row of scan.plan.rows()) {
    signal.throwIfAborted();
    if (isRejected(row)) continue;
    const { request } = scan.plan.read(row);
    useLoadedModel(request);
    const model = request.body.model ?? prompts.model.name;
    try {
      for (const tokens of (await prompts.promptTokens(request, { files: pages?.find })).filter(isOwn)) {
        const canShare = engine.options.prefixSharing !== false && previous?.model === model;
        const shared = previous && canShare ? commonPrefixLength(previous.tokens, tokens) : 0;
        total.promptTokens += tokens.length;
        // The last token is always computed, since its logits start the answer.
        total.savedTokens += Math.min(shared, tokens.length - 1);
        previous = { model, tokens };
      }
    } catch (error) {
      if (!(error instanceof PlateauError) || error.status >= 500) throw error;
      const { code, message } = error;
      scan.addBadRow(row, code === TOO_LONG ? withAdvice(message, settings) : message);
    }
  }
  return total;
}

/**
 * Returns the report, and how many rows would fail. Tokens are counted only where the model is at hand.
 * With `sampleOn`, a sample then runs there, for --estimate.
 */
export async function dryRun(
  source: Source,
  engine?: LocalEngine,
  sampleOn?: Backend,
): Promise<{ report: string; failed: number }> {
  const startedAt = performance.now();
  await using scan = await InputScan.of(source, tmpdir(), "nothing");
  const scanMs = performance.now() - startedAt;
  const tokens = engine && (await countTokens(scan, engine));
  scan.sayHowManyMoreAreBad();
  const lines = [`Rows: ${count(scan.total)}`, `Bad rows: ${count(scan.badRows)}`];
  if (scan.repeatedRows > 0) lines.push(`Rows that repeat another's request: ${count(scan.repeatedRows)}`);
  for (const [rows, what] of scan.skipped) if (rows > 0) lines.push(`${what}: ${count(rows)}`);
  if (tokens) {
    lines.push(`Prompt tokens: ${count(tokens.promptTokens)}`);
    lines.push(`Tokens saved by sharing: ${countAndShare(tokens.savedTokens, tokens.promptTokens || 1)}`);
  }
  for (const { set, notices } of source.gold?.columns ?? [])
    for (const notice of notices) source.meter.say(`${set.name}: ${notice}`);
  if (sampleOn) lines.push(...(await estimate(scan, sampleOn, scanMs)));
  return { report: lines.join("\n"), failed: scan.badRows };
}
