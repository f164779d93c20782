// Every flag, route and export of release 1 is still there. record.js made the lists.
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { startFleet } from "../support/service.js";
import { readFixture } from "./snapshot.js";
import { listExports, listFlags, listRoutes } from "./surface.js";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

function missingFrom(today, fixture) {
  const released = readFixture(fixture).trim().split("\n");
  expect(released.length).toBeGreaterThan(40);
  return released.filter((fact) => !today.includes(fact));
}

test("each command has its flags, with their variables, choices and defaults", async () => {
  expect(missingFrom(await listFlags(ROOT), "flags.txt")).toEqual([]);
});

test("the API has its routes, with their parameters and fields", async () => {
  const fleet = await startFleet({ workers: 0 });
  onTestFinished(() => fleet.stop());
  expect(missingFrom(await listRoutes(fleet.url), "routes.txt")).toEqual([]);
});

test("the package has its classes, their methods and its types", async () => {
  expect(missingFrom(await listExports(ROOT), "exports.txt")).toEqual([]);
});
