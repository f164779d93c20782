// What --limit prints when there is no output file: each row's prompt, and its answer.
import { textOf } from "../../batch/table/cell.js";
import type { InputScan } from "./input-scan.js";
import type { Output } from "./output.js";

/** Further lines are indented. Other control characters are removed, as a terminal would obey them. */
function labelled(label: string, text: string): string {
  const lines = `${label}: ${text}`.split("\n").map((line) => line.replace(/\p{Cc}/gu, " "));
  return lines.join("\n  ");
}

/** The scan has kept each row's prompt. */
export async function printPreview(output: Output, { kept }: InputScan): Promise<void> {
  const prompts = kept.lines();
  const columns = output.answers.all;
  for await (const result of output.results()) {
    const prompt: string = JSON.parse((await prompts.next()).value);
    const answer = output.answers
      .cellsOf(result)
      .flatMap((cell, at) => (cell === null ? [] : labelled(columns[at]?.name ?? "", textOf(cell))));
    console.log(
      [labelled("id", result.custom_id ?? ""), labelled("prompt", prompt), ...answer, ""].join("\n"),
    );
  }
}
