// llama-server under the same mix, as direct calls. It has no queue, batches, beams or prompt scoring, so a batch
// goes as its rows, a cancel or timeout as a hang-up, and the other two as plain completions. It serves one model,
// and the items for other routes and for the hybrid are left out.
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { startLlamaServer } from "../peers/llama-server.js";
import { ADAPTER, CONTEXT, HYBRID } from "./kinds.js";
import { postDirect } from "./plateau-caller.js";

function translate({ url, body, stopAfterMs, timeoutSeconds }) {
  const {
    model,
    num_beams: _beams,
    echo: _echo,
    guided_choice: _choice,
    confidence: _confidence,
    ...rest
  } = body;
  const lora = [{ id: 0, scale: model === ADAPTER ? 1 : 0 }];
  return {
    url,
    body: { ...rest, max_tokens: Math.max(1, rest.max_tokens), lora },
    stopAfterMs: timeoutSeconds ? timeoutSeconds * 1000 : stopAfterMs,
  };
}

export async function startPeer({ device, threads, slots }, { model, adapter }, extraFlags) {
  const settings = {
    model,
    lora: adapter,
    threads,
    parallel: slots,
    "ctx-size": slots * CONTEXT,
  };
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const server = await startLlamaServer([...flags, ...extraFlags], device);

  async function send(item) {
    if (!item.url.endsWith("completions") || item.via === "upload" || item.body.model === HYBRID)
      return "left out";
    const reply = await postDirect(server.url, translate(item));
    if (!reply) return "hung up";
    return reply.status === 200 ? "completed" : `answered ${reply.status}`;
  }

  const memory = () => readProcessMemory(server.pid);
  return {
    takesAnyEnding: true,
    run: async (item) => (await Promise.all((item.rows ?? [item]).map(send)))[0],
    sample: () => ({ process: memory()?.rssAnonBytes }),
    audit: () => ({ problems: memory() ? [] : [`llama-server ended: ${server.output().slice(-500)}`] }),
    stop: () => server.kill(),
  };
}
