// Release 2 constrained a chat to --choices, and today's command asks a question. One output never has both.
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { parseJsonl } from "../batch/command.js";
import { restoreRun } from "./restore.js";
import { CHOICES_RUNS, ONE_SLOT, RELEASES, TABLE_ROWS } from "./scenario.js";
import { readFixture } from "./snapshot.js";

const RELEASE = RELEASES[1];
const NOTICE = "did not tell the model its choices";
const { killed, finished } = CHOICES_RUNS;

const repliesIn = (progress) => parseJsonl(progress).flatMap(({ result }) => result?.response.body ?? []);
const recordedReplies = ({ output }) => repliesIn(readFixture(RELEASE, `${output}.progress`));
const savedReplies = (space, { output }) => repliesIn(space.read(`${output}.progress`));
const methodsOf = (replies) => replies.map((reply) => ("answers" in reply ? "question" : reply.object));

test("a half-done run goes on as it began, and says so, until --restart", async () => {
  const { space, resume } = restoreRun(RELEASE, killed);
  expect(await resume(ONE_SLOT)).toContain(NOTICE);
  const replies = savedReplies(space, killed);
  expect(replies).toEqual(expect.arrayContaining(recordedReplies(killed)));
  expect(methodsOf(replies)).toEqual(Array(TABLE_ROWS).fill("chat.completion"));
  const header = () => space.read(killed.output).split("\n")[0];
  expect(header()).toBe("id,text,answer,answer_confidence,error");

  expect(await resume([...ONE_SLOT, "--restart"])).not.toContain(NOTICE);
  expect(methodsOf(savedReplies(space, killed))).toEqual(Array(TABLE_ROWS).fill("question"));
  expect(header()).toBe("id,text,answer,answer_confidence,error");
});

test("--update runs an added row as the others ran, and keeps the output's columns", async () => {
  const { space, resume } = restoreRun(RELEASE, finished, TABLE_ROWS + 1);
  expect(await resume([...ONE_SLOT, "--update"])).toMatch(new RegExp(`${NOTICE}.*1 row to run`, "s"));
  expect(space.read(finished.output)).toContain(readFixture(RELEASE, finished.output));
  expect(methodsOf(savedReplies(space, finished))).toEqual(Array(TABLE_ROWS + 1).fill("chat.completion"));
});

test.each([
  ["other choices", ["--choices", "small,large,huge"]],
  ["examples", ["--examples", "examples.csv"]],
])("%s are refused, and with --update every row runs as a question", async (_, flags) => {
  const { space, run, resume } = restoreRun(RELEASE, finished);
  space.write("examples.csv", "text,answer\nan ant,small\n");
  expect(await run([...ONE_SLOT, ...flags])).toEqual({
    code: 1,
    output: expect.stringContaining("Add --update"),
  });
  expect(savedReplies(space, finished)).toEqual(recordedReplies(finished));
  await resume([...ONE_SLOT, ...flags, "--update"]);
  expect(methodsOf(savedReplies(space, finished))).toEqual(Array(TABLE_ROWS).fill("question"));
});

test("--gold measures a finished run, and no row runs again", async () => {
  const { space, resume } = restoreRun(RELEASE, finished);
  const rows = parse(readFixture(RELEASE, finished.output), { columns: true });
  space.write("in.csv", `id,text,gold\n${rows.map(({ id, text }) => `${id},${text},small\n`).join("")}`);
  const right = rows.filter(({ answer }) => answer === "small").length;
  const said = await resume([...ONE_SLOT, "--update", "--gold", "gold"]);
  expect(said).toContain("0 rows to run");
  expect(said).toContain(`(${right} of ${TABLE_ROWS} gold rows;`);
  expect(parse(space.read(finished.output), { columns: true })).toMatchObject(rows);
});
