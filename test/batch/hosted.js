// Batches on a service, through the stock client.
import OpenAI, { toFile } from "openai";
import { until } from "../support/processes.js";
import { jsonl, parseJsonl } from "./command.js";

const FINAL = ["completed", "failed", "expired", "cancelled"];

export function batchesAt(url, apiKey = "none") {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey });
  const upload = async (content) => {
    const file = await toFile(Buffer.from(Array.isArray(content) ? jsonl(content) : content), "rows.jsonl");
    return client.files.create({ file, purpose: "batch" });
  };

  /** Waits out a server that is away, and throws what it refuses. */
  function when(id, holds) {
    const away = (error) => (error.status < 500 ? Promise.reject(error) : null);
    const probe = async () => {
      const batch = await client.batches.retrieve(id, { maxRetries: 0 }).catch(away);
      return batch && holds(batch) && batch;
    };
    return until(probe, `${id} to reach ${holds}`, 170_000);
  }

  return {
    client,
    upload,
    when,
    async create(content, fields) {
      const { id } = await upload(content);
      const endpoint = content[0]?.url ?? "/v1/completions";
      return client.batches.create({ input_file_id: id, endpoint, completion_window: "24h", ...fields });
    },
    ended: (id) => when(id, ({ status }) => FINAL.includes(status)),
    download: async (fileId) => parseJsonl(await (await client.files.content(fileId)).text()),
    resultsSoFar: async (id) =>
      parseJsonl(await (await client.get(`/batches/${id}/results`).asResponse()).text()),
  };
}
