// Today's commands go on from the files that each release left: a batch's progress file, and the model cache.
// A progress file holds a digest of the weights, so these tests also need `tinyModel` to keep its bytes.
import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseJsonl } from "../batch/command.js";
import { startHub } from "../model/mock-hub.js";
import { sentenceFiles } from "../support/encoders.js";
import { tinyModel } from "../support/models.js";
import { checkpointFiles } from "../support/models-checkpoints.js";
import { plateau } from "../support/service.js";
import { restoreModelCache, restoreRun } from "./restore.js";
import * as scenario from "./scenario.js";
import { filesUnder, readFixture } from "./snapshot.js";

const { givenTo, ONE_SLOT, RELEASES, ROW_TOKENS, TABLE_ROWS } = scenario;

/** The id of each row's result, which is new whenever the row runs. */
const idsIn = (progress) =>
  new Map(parseJsonl(progress).flatMap(({ row, result }) => (result ? [[row, result.id]] : [])));

describe.each(RELEASES)("release $number", (release) => {
  /** Runs the command again. Gives its folder, once every saved row has been found unchanged in its progress file. */
  async function goOn(run, { rows, flags = [] } = {}) {
    const { space, resume } = restoreRun(release, run, rows);
    await resume([...ONE_SLOT, ...flags]);
    const progress = `${run.output}.progress`;
    const [before, after] = [readFixture(release, progress), space.read(progress)].map(idsIn);
    expect(after.size).toBe(rows ?? TABLE_ROWS);
    for (const [row, id] of before) if (!run.table.hasNewPrompt?.(row)) expect(after.get(row)).toBe(id);
    return space;
  }

  for (const run of givenTo(release, scenario.KILLED_RUNS)) {
    test(`a killed run on ${run.table.about} keeps its saved rows, and runs the rest`, async () => {
      const results = (await goOn(run)).results(run.output);
      for (const { row, result } of parseJsonl(readFixture(release, `${run.output}.progress`)).slice(1))
        if (!run.table.hasNewPrompt?.(row)) expect(results[row]).toEqual({ ...result, stamp: undefined });
      const generated = results.map(({ response }) => response.body.usage.completion_tokens);
      expect(generated).toEqual(Array(TABLE_ROWS).fill(ROW_TOKENS));
    });
  }

  for (const run of givenTo(release, scenario.FINISHED_RUNS)) {
    // The header is the first line.
    const keptLines = (csv) => csv.split("\n").filter((_, line) => !run.table.hasNewPrompt?.(line - 1));

    test(`a finished run on ${run.table.about} keeps its rows and its output`, async () => {
      const space = await goOn(run);
      expect(keptLines(space.read(run.output))).toEqual(keptLines(readFixture(release, run.output)));
    });

    if (!run.table.content) continue;
    test(`--update runs only the row that was added to ${run.table.about}`, async () => {
      const space = await goOn(run, { rows: TABLE_ROWS + 1, flags: ["--update"] });
      expect(space.read(run.output)).toContain(readFixture(release, run.output));
    });
  }

  test.each(givenTo(release, scenario.REPOSITORIES))(
    "$name is used as it is in the cache",
    async (repository) => {
      const hub = await startHub(
        await scenario.hubContent(repository, { checkpointFiles, sentenceFiles, tinyModel }),
      );
      onTestFinished(hub.close);
      const folder = await restoreModelCache(release);
      const names = filesUnder(folder);
      const digests = () => names.map((name) => hash("sha1", readFileSync(join(folder, name))));
      const before = digests();

      const flags = ["--model", `hf:${repository.name}`, "--cache-dir", folder, "--device", "cpu"];
      async function requestsOfAStart() {
        const plan = plateau(["plan", ...flags], { env: { HF_ENDPOINT: hub.url } });
        expect(await plan.exited, plan.output()).toBe(0);
        expect(digests()).toEqual(before);
        return hub.requests.splice(0);
      }
      // An import is compared with its checkpoint's configs once, which also gives it its sampling defaults.
      expect((await requestsOfAStart()).length > 0).toBe("checkpoint" in repository);
      expect(await requestsOfAStart()).toEqual([]);
    },
  );
});

test("--update leaves release 1's progress file alone, as it cannot match its rows", async () => {
  const [[release], [killed]] = [RELEASES, scenario.KILLED_RUNS];
  const { space, run } = restoreRun(release, killed, TABLE_ROWS + 1);
  const { code, output } = await run([...ONE_SLOT, "--update"]);
  expect([code, output]).toEqual([1, expect.stringContaining("Release 1 made them")]);
  const progress = `${killed.output}.progress`;
  expect(space.read(progress)).toBe(readFixture(release, progress));
});
