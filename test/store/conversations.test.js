// Who waits, and who does not, while the store hangs on the read of a conversation.
import { expect, onTestFinished, test } from "vitest";
import { STORED_CONVERSATIONS_AT_ONCE } from "../../dist/protocol/process-plan.js";
import { moveAll } from "../support/archive.js";
import { startSharedFleet } from "../support/owners.js";
import { until } from "../support/processes.js";
import { startS3 } from "../support/s3.js";
import { answerWith, startRelay } from "./relay.js";

const respond = (caller, previous) =>
  caller.call("POST", "/v1/responses", {
    input: "Hi",
    max_output_tokens: 1,
    previous_response_id: previous?.body.id,
  });

test("a read that hangs delays no conversation in Redis, and no other owner's in the store", async () => {
  const s3 = await startS3();
  const relay = await startRelay(s3.endpoint);
  onTestFinished(() => Promise.all([relay.close(), s3.stop()]));
  const fleet = await startSharedFleet({
    apiFlags: ["--store", s3.location()],
    env: { AWS_ENDPOINT_URL: relay.endpoint },
  });
  onTestFinished(() => fleet.stop());
  const { alice, bob, redis } = fleet;

  const opening = await respond(alice);
  await moveAll(redis.client);
  // The conversation moves to the pack of its last turn, and the first turn's record can still be read.
  const stuck = await respond(alice, opening);
  await moveAll(redis.client);
  const [, pack] = /^PUT ([^?]+)/.exec(relay.seen.findLast((line) => /^PUT .*\/results\//.test(line)));
  const bobs = await respond(bob);
  await moveAll(redis.client);

  const held = [];
  relay.fail(new RegExp(`^GET ${pack}`), (...exchange) => held.push(exchange));
  const waiting = Array.from({ length: STORED_CONVERSATIONS_AT_ONCE + 1 }, () => respond(alice, stuck));
  // Four pages of the largest size would fill the API's room for answers.
  const listInput = ({ body }) => alice.call("GET", `/v1/responses/${body.id}/input_items`);
  waiting.push(...Array.from({ length: 4 }, () => listInput(opening)));
  await until(() => held.length > 0, "the read to reach the store");

  const recent = await respond(alice, await respond(alice));
  for (const answer of [
    recent,
    await listInput(recent),
    await alice.call("DELETE", `/v1/responses/${recent.body.id}`),
    await respond(bob, bobs),
  ])
    expect(answer).toMatchObject({ status: 200 });
  expect(await Promise.race([...waiting, "all still wait"])).toBe("all still wait");

  // The store would now serve a further read, so a 503 shows that its request made none.
  relay.mend();
  answerWith(403, "AccessDenied")(...held.at(-1));
  for (const answer of await Promise.all(waiting))
    expect(answer).toMatchObject({ status: 503, body: { error: { code: "store_unavailable" } } });
  expect(await respond(alice, stuck)).toMatchObject({ status: 200 });
});
