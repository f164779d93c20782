// One `plateau serve` for a file's tests, with real weights for chat, embeddings and reranking.
import OpenAI from "openai";
import { afterAll, beforeAll, expect } from "vitest";
import { realEmbedder, realReranker } from "../support/encoders.js";
import { realModel } from "../support/models.js";
import { startService } from "../support/service.js";

/** The names that the frameworks ask for when they are given none. */
const ALIASES = "gpt-4o-mini,gpt-3.5-turbo,gpt-5.6-luna,text-embedding-ada-002";

/** Its `url` and `client` are set before the first test. */
export function frameworkService() {
  const served = {
    /** Matchers for the vectors of these texts. */
    async vectorsOf(input) {
      const { data } = await served.client.embeddings.create({ input });
      return data.map(({ embedding }) => embedding.map((value) => expect.closeTo(value, 6)));
    },
  };
  let service;
  beforeAll(async () => {
    const others = ["--model", await realEmbedder("Q8_0"), "--model", `ranks=${await realReranker("Q8_0")}`];
    const flags = [
      ...others,
      "--alias",
      ALIASES,
      "--context",
      1024,
      "--slots",
      2,
      "--default-max-tokens",
      48,
    ];
    service = await startService({ model: await realModel(), flags });
    served.url = service.url;
    served.client = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: "unused", maxRetries: 0 });
  });
  afterAll(() => service?.stop());
  return served;
}
