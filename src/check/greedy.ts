// Checks the greedy tokens that a GPU finds itself. The comparisons ask for logprobs, so they never take that path.
import type { Session } from "../engine/session.js";
import { randomPrompt, runJob } from "./jobs.js";
import type { Rig, Verdict } from "./rig.js";

const PROMPT_LENGTHS = [1, 5, 9, 13, 17, 21];
const ANSWER_TOKENS = 16;
/** In nats. Scoring takes other steps than the answer did, and so rounds in another way. */
const MOST_GAP = 0.1;

/** Answers a prompt, and then scores the answer: how far each of its tokens is below the likeliest. */
async function gapsOfAnswer(session: Session, length: number): Promise<number[]> {
  const prompt = randomPrompt(`greedy ${length}`, length);
  const { answer } = await runJob(session, prompt, { maxTokens: ANSWER_TOKENS });
  const gaps: number[] = [];
  await runJob(
    session,
    [...prompt, ...answer],
    { maxTokens: 0, promptLogprobs: 1 },
    {
      onPromptScores: ({ logprobs, topLogprobs }) =>
        gaps.push(...Array.from(logprobs, (logprob, at) => Number(topLogprobs[at]) - logprob)),
    },
  );
  return gaps.slice(length - 1);
}

export async function checkGreedy(rig: Rig): Promise<Verdict> {
  // A row this long spans several of a kernel's blocks, and does not fill the last.
  const files = await rig.generate({ type: "F32", vocabularySize: 5000 });
  const answers = await rig.withEngine(files, rig.sizes.comparison, ({ session }) =>
    Promise.all(PROMPT_LENGTHS.map((length) => gapsOfAnswer(session, length))),
  );
  const gaps = answers.flat();
  const largest = Math.max(...gaps);
  return {
    ok: gaps.length === PROMPT_LENGTHS.length * ANSWER_TOKENS && largest <= MOST_GAP,
    detail: `${gaps.length} tokens: the worst is ${largest.toFixed(3)} below the likeliest (at most ${MOST_GAP})`,
  };
}
