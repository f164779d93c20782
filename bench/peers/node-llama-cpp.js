// node-llama-cpp as a peer: a context with one sequence for each slot, each taking the next job when it is free.
// Reads its work as JSON on standard input, and prints its figures. Its argument is the package's folder.
import { join } from "node:path";
import { json } from "node:stream/consumers";

const { getLlama, LlamaGrammarEvaluationState } = await import(join(process.argv[2], "dist/index.js"));

const { model: modelPath, device, threads, slots, slotTokens, jobs } = await json(process.stdin);
const gpu = device === "cpu" ? false : device;
const llama = await getLlama({ gpu, build: "never", maxThreads: threads, logLevel: "error" });
const model = await llama.loadModel({ modelPath });
const context = await model.createContext({ sequences: slots, contextSize: slotTokens, threads });
const sequences = Array.from({ length: slots }, () => context.getSequence());
const counts = { computed: 0, generated: 0 };

async function run(sequence, job) {
  const prompt = model.tokenize(job.prompt, true);
  // It keeps what the sequence's last job has in common with this one.
  await sequence.adaptStateToTokens(prompt.slice(0, -1), false);
  const unread = prompt.slice(sequence.nextTokenIndex);
  counts.computed += unread.length;
  const schema = job.response_format?.json_schema.schema;
  const grammar = schema && (await llama.createGrammarForJsonSchema(schema));
  const tokens = sequence.evaluate(unread, {
    temperature: job.temperature,
    topK: job.top_k,
    topP: job.top_p,
    minP: job.min_p,
    yieldEogToken: job.ignore_eos,
    grammarEvaluationState: grammar && new LlamaGrammarEvaluationState({ model, grammar }),
  });
  let generated = 0;
  for await (const _ of tokens) if (++generated === job.max_tokens) break;
  counts.generated += generated;
}

await run(sequences[0], { prompt: "Hello there", max_tokens: 2 });
Object.assign(counts, { computed: 0, generated: 0 });
const start = performance.now();
await Promise.all(
  sequences.map(async (sequence) => {
    while (jobs.length > 0) await run(sequence, jobs.shift());
  }),
);
const seconds = (performance.now() - start) / 1000;
console.log(JSON.stringify({ seconds, ...counts, peakBytes: 1024 * process.resourceUsage().maxRSS }));
process.exit(0);
