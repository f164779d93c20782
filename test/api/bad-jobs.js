// Submissions that pass each of the limits on a request.

const MIB = 2 ** 20;

export const job = (body, more) => ({ url: "/v1/completions", body: { prompt: "a", ...body }, ...more });
const schemaJob = (schema) =>
  job({ response_format: { type: "json_schema", json_schema: { name: "s", schema } } });

function nested(depth) {
  let schema = { type: "string" };
  for (let level = 0; level < depth; level++) schema = { type: "array", items: schema };
  return schema;
}

/** A name, a body, its status, and what the refusal says. */
export const PAST_A_LIMIT = [
  ["request size", job({ prompt: "x".repeat(5 * MIB) }), 413, /4\.0 MiB.*--max-request-bytes/],
  ["JSON depth", "[".repeat(3 * MIB), 400, /64 levels.*--max-json-depth/],
  ["JSON parts", job({ stop: Array(1_000_000).fill({}) }), 400, /objects, lists and keys.*250000/],
  ["schema size", schemaJob({ description: "x".repeat(300_000) }), 400, /--max-schema-bytes/],
  ["schema depth", schemaJob(nested(40)), 400, /--max-schema-depth/],
  ["stop strings", job({ stop: Array(200_000).fill("stop") }), 400, /16.*--max-stop-strings/],
  ["top logprobs", job({ logprobs: 21 }), 400, /20.*--max-top-logprobs/],
];
