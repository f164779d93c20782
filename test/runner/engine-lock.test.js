// The supervisor's lock, under any order of arrivals, endings and cancels.
import { setImmediate as tick } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { EngineLock } from "../../dist/runner/isolation.js";

const move = fc.tuple(fc.constantFrom("exclusive", "shared", "shared", "end", "end", "cancel"), fc.nat(20));

test("a turn alone is alone, nobody joins ahead of it, and everybody gets a turn or gives up", async () => {
  const property = fc.asyncProperty(fc.array(move, { maxLength: 40, size: "max" }), async (moves) => {
    const lock = new EngineLock();
    const parties = [];
    const having = (state, how) =>
      parties.filter((party) => party.state === state && (!how || party.how === how));
    const arrive = (how) => {
      const party = { how, state: "waiting", controller: new AbortController() };
      const enter = () => {
        party.state = "inside";
        return new Promise((resolve) => {
          party.end = resolve;
        });
      };
      parties.push(party);
      void lock.take(how, enter, party.controller.signal).then(() => {
        party.state = "gone";
      });
    };

    for (const [kind, pick] of [...moves, ...moves.map(() => ["end", 0])]) {
      const before = having("inside");
      if (kind === "end") before[pick % before.length]?.end();
      else if (kind === "cancel") parties[pick % parties.length]?.controller.abort();
      else arrive(kind);
      await tick();
      const joined = having("inside", "shared").filter((party) => !before.includes(party));
      if (having("inside", "exclusive").length > 0) expect(having("inside")).toHaveLength(1);
      else if (having("waiting", "exclusive").length > 0) expect(joined).toEqual([]);
      else expect(having("waiting")).toEqual([]);
    }
    expect(having("gone")).toHaveLength(parties.length);
    expect(lock.idle).toBe(true);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});
