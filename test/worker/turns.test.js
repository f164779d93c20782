// The pure parts of taking turns: a worker's look-ahead, and a batch's pace.
import { describe, expect, test } from "vitest";
import { Pace } from "../../dist/hosted/pace.js";
import { cutoffsBeside, roomFor } from "../../dist/worker/look-ahead.js";

describe("a worker's look-ahead", () => {
  const MOST = { items: 4, bytes: 1000 };
  const held = (count, owner, priority, more) =>
    Array(count).fill({ owner, entry: { priority }, waiting: true, bytes: 1, ...more });
  const cutoffsOf = (...groups) => {
    const cutoffs = cutoffsBeside(groups.flat(), MOST);
    return cutoffs && Object.fromEntries(cutoffs);
  };

  test("is full for an owner from the priority at which enough of its jobs wait", () => {
    expect(cutoffsOf(held(3, "a", 5), held(9, "a", 5, { waiting: false }))).toEqual({});
    expect(cutoffsOf(held(4, "a", 10), held(3, "b", 1))).toEqual({ a: 10 });
    expect(cutoffsOf(held(4, "a", 10), held(2, "a", 3), held(2, "a", 1))).toEqual({ a: 3 });
  });

  test("keeps a quarter of its bytes from any one owner, and takes nothing past all of them", () => {
    const running = (owner, bytes) => held(1, owner, 5, { waiting: false, bytes });
    expect(cutoffsOf(running("a", 750))).toEqual({ a: 5 });
    expect(cutoffsOf(running("a", 700), running("b", 300))).toBeUndefined();
  });

  test("has room for as many jobs at once as fit, were each of the largest size", () => {
    expect(roomFor("a", [...held(1, "a", 5), ...held(4, "b", 5)], MOST, 1)).toBe(3);
    expect(roomFor("a", [], MOST, 375)).toBe(2);
    expect(roomFor("a", held(1, "b", 5, { bytes: 375 }), MOST, 375)).toBe(1);
    const others = [..."bcdefgh"].flatMap((owner) => held(1, owner, 5));
    expect(roomFor("a", others, MOST, 1)).toBe(2);
  });

  test("is shared out among many owners", () => {
    const owners = [..."abcdefgh"];
    expect(Object.keys(cutoffsOf(...owners.map((owner) => held(2, owner, 5))))).toEqual(owners);
  });
});

test("a batch's end follows the rate of the last two minutes, and moves later while it stands still", () => {
  const pace = new Pace();
  let pending = 100_000;
  pace.record(pending, 0);
  expect(pace.endsAt(pending, 5000)).toBeUndefined();
  for (let second = 1; second <= 600; second++) {
    pending -= second <= 300 ? 100 : 10;
    pace.record(pending, 1000 * second);
  }
  expect(pace.endsAt(pending, 600_000)).toBe(600_000 + 100 * pending);
  expect(pace.endsAt(pending, 720_000)).toBe(720_000 + 200 * pending);
});
