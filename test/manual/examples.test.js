// The examples of every users' page run, on a real server and a small trained model.
import { expect, test } from "vitest";
import { realModel } from "../support/models.js";
import { follow } from "./follow.js";
import { blocksOf, USERS_PAGES } from "./pages.js";

await realModel();

/** documents.test.js follows this page, and checks what it writes. */
const PAGES = USERS_PAGES.filter((page) => page !== "docs/documents.md");

test.each(PAGES)("%s", { timeout: 900_000 }, (page) => follow(page));

const fenced = (language, code, before = "") => `${before}\n\`\`\`${language}\n${code}\n\`\`\`\n`;
const followText = (...parts) => follow("page.md", blocksOf("page.md", parts.join("\n")));

test.each([
  ["a command that fails", fenced("sh", "false\ntrue"), /page.md:2 failed/],
  ["a program that throws", fenced("js", 'throw new Error("Out of order");'), /Out of order/],
  ["a mark with no reason", fenced("sh", "true", "<!-- not run -->"), /needs a reason/],
  ["an announced failure that does not come", fenced("sh", "true", "<!-- fails: why -->"), /did not fail/],
])("a page with %s does not pass", (_what, text, error) => expect(followText(text)).rejects.toThrow(error));

test("an HTTP error counts as a failure inside a substitution, and so does a job that fails", async () => {
  const job = `curl localhost:8080/v1/jobs -H 'content-type: application/json' -o job.json \\
  -d '{"url": "/v1/completions", "body": {"prompt": "Once", "max_tokens": 100000}}'
curl "localhost:8080/v1/jobs/$(node -p 'require("./job.json").id')?wait=60"`;
  const { output } = await followText(
    fenced("sh", 'echo "$(curl localhost:8080/none)"', "<!-- fails: there is no such route -->"),
    fenced("sh", job, "<!-- fails: the answer would pass the context -->"),
  );
  expect(output).toMatch(/404.*"status":"failed"/s);
});
