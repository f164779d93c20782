// The examples in /docs, sent as the page would send them.
import { expect, onTestFinished, test } from "vitest";
import { realEmbedder, realReranker } from "../support/encoders.js";
import { startService } from "../support/service.js";

test("every route that takes a body has an example, which runs", async () => {
  const others = ["--model", await realEmbedder(), "--model", await realReranker()];
  const service = await startService({ flags: [...others, "--slots", 2, "--context", 512] });
  onTestFinished(() => service.stop());
  const { paths } = (await service.call("GET", "/docs/json")).body;
  const bodies = Object.entries(paths).filter(([, { post }]) => post?.requestBody);
  const { "/v1/files": upload, ...rest } = Object.fromEntries(
    bodies.map(([path, { post }]) => [path, Object.values(post.requestBody.content)[0]]),
  );
  const exampleOf = ({ schema, example }) => example ?? schema.example ?? schema.examples[0];

  for (const path of ["/v1/jobs", "/v1/files", "/v1/batches", "/v1/chat/completions"])
    expect(paths[path].post.responses.default.content["application/json"].schema.required).toEqual(["error"]);
  expect(paths["/v1/messages"].post.responses.default.content["application/json"].schema.required).toContain(
    "type",
  );

  expect(upload.schema.properties.file.format).toBe("binary");
  const { url, body } = exampleOf(rest["/v1/jobs"]);
  const form = new FormData();
  form.set("purpose", upload.schema.properties.purpose.enum[0]);
  form.set("file", new Blob([JSON.stringify({ custom_id: "a", url, body })]), "rows.jsonl");
  const file = await (await fetch(`${service.url}/v1/files`, { method: "POST", body: form })).json();
  exampleOf(rest["/v1/batches"]).input_file_id = file.id;

  expect(Object.keys(rest).length).toBeGreaterThanOrEqual(12);
  for (const [path, content] of Object.entries(rest)) {
    const answer = await service.call("POST", path, exampleOf(content));
    expect(answer.status, `${path}: ${JSON.stringify(answer.body)}`).toBeLessThan(300);
  }
});
