// A finished run of questions whose answers a test chooses: the tiny model runs, and its saved replies are then rewritten.
import { stringify } from "csv-stringify/sync";
import { expect } from "vitest";
import { inProcessWorkspace } from "../in-process.js";

/** Each of `rows` has a `text`, a `gold`, and the `answer` with its `confidence`. `run` gives the command again. */
export async function scriptedRun(labels, rows, { name = "team", output = "out.csv" } = {}) {
  const space = inProcessWorkspace();
  space.write("in.csv", stringify(rows, { header: true, columns: ["text", "gold"] }));
  space.write("q.json", JSON.stringify({ [name]: { type: "choice", instructions: name, criteria: labels } }));
  const run = (...flags) =>
    space.run(["in.csv", "-o", output, "--prompt", "{{text}}", "--questions", "q.json", ...flags]);
  const first = await run();
  expect(first.code, first.output).toBe(0);

  const lines = space.results(`${output}.progress`);
  for (const { row, result } of lines.filter((line) => "row" in line)) {
    const { answer, confidence, coverage = 1 } = rows[row];
    const others = (1 - confidence) / (labels.length - 1);
    const probabilities = Object.fromEntries(
      labels.map((label) => [label, label === answer ? confidence : others]),
    );
    Object.assign(result.response.body.answers[name], { choice: answer, probabilities, coverage });
  }
  space.write(`${output}.progress`, lines);
  return { space, run };
}
