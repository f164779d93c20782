// The chaos run's check of conversations passes true answers, and fails each way in which a fleet could go wrong.
import { expect, test } from "vitest";
import { Conversation, checkConversations, hybridPath } from "../../bench/chaos/conversation.js";
import { openEngine } from "../support/engines.js";

const CONTEXT = 1024;

/** Two turns, on an engine that stands in for the fleet. `change` may alter the input of the second. */
async function problemsOf(options, change = (input) => input) {
  const engine = await openEngine({
    model: await hybridPath(),
    context: CONTEXT,
    kvTokens: 4096,
    ...options,
  });
  const past = [];
  async function run({ model: _model, previous_response_id: previous, ...body }, id) {
    past.push(...body.input);
    const result = await engine.respond({ ...body, input: previous ? change(past) : past });
    past.push({ role: "assistant", content: result.output[0].content[0].text });
    return { id, result };
  }
  const conversation = new Conversation(0, 1);
  for (let turn = 0; turn < 2; turn++) await conversation.takeTurn(run, { withPicture: true });
  return (await checkConversations([conversation], CONTEXT)).problems;
}

const KEEPING = { keepPrefixes: "1m" };
const WRONG = "conversation-0-1 is not the answer that a quiet engine gives.";

test("true answers pass", async () => {
  expect(await problemsOf(KEEPING)).toEqual([]);
});

test("a turn that was shown another picture fails", async () => {
  const withFirstPicture = ([first, answer, second]) => [
    first,
    answer,
    { ...second, content: second.content.with(0, first.content[0]) },
  ];
  expect(await problemsOf(KEEPING, withFirstPicture)).toEqual([WRONG]);
});

test("a turn that has lost its past fails", async () => {
  expect(await problemsOf(KEEPING, (input) => input.slice(-1))).toContain(WRONG);
});

test("a run in which no prefix was kept fails", async () => {
  expect(await problemsOf({})).toEqual(["No turn went on from a kept prefix."]);
});
