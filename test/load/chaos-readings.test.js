// The chaos run reads a job from two places at once, so its ledger must tell a late answer from a job that changed.
import { expect, test } from "vitest";
import { Ledger } from "../../bench/chaos/ledger.js";
import { WEBHOOK_SECRET } from "../support/receiver.js";

const ENDED = { id: "job_1", status: "completed", result: "a" };
const RUNNING = { ...ENDED, status: "in_progress", result: null };

function changesAfter(reading, askedAfterEnd) {
  const ledger = new Ledger(WEBHOOK_SECRET);
  ledger.sawJob(ENDED);
  ledger.sawJob(reading, { askedAfterEnd });
  return ledger.problems().filter((problem) => problem.includes("changed"));
}

test("a job may be seen running by a reading that was asked for before its end was known", () => {
  expect(changesAfter(RUNNING, false)).toEqual([]);
});

test("a job may not run again once its end is known", () => {
  expect(changesAfter(RUNNING, true)).toEqual(["job_1 changed after it was completed: status, result."]);
});

test.each([false, true])("a job never has a second ending (asked after the first: %s)", (askedAfterEnd) => {
  expect(changesAfter({ ...ENDED, result: "b" }, askedAfterEnd)).toEqual([
    "job_1 changed after it was completed: result.",
  ]);
});
