// Reads the file of --questions: /v1/systemone's `questions`, in YAML or JSON, which is YAML too.
import { isScalar, parseDocument, visit } from "yaml";
import { acceptRequest } from "../../operations/accept.js";
import { messageOf } from "../../protocol/errors.js";
import { orderedObject } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import { QUESTIONS_URL, type Question, type Questions } from "../../protocol/questions.js";
import { isRecord, quote } from "../../protocol/request-check.js";
import { readSettingsFile } from "../input/settings-file.js";
import { withExamples } from "./examples.js";
import { LabelSet } from "./label-set.js";

/** Keeps the order of keys such as "2" and "1". */
function withoutMaps(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutMaps);
  if (!(value instanceof Map)) return value;
  return orderedObject([...value].map(([key, inner]) => [String(key), withoutMaps(inner)]));
}

/** Every scalar keeps its text, so that no, 01 and null can be labels. Only a description can be null. */
function parseYaml(text: string): unknown {
  const document = parseDocument(text, { schema: "failsafe", stringKeys: true });
  const [error] = document.errors;
  if (error) {
    const problem = error.message.replace(/:\n.*/s, "");
    throw new Error(
      `It is not YAML or JSON: ${problem}. Indent with spaces, and quote a text that has ": ".`,
    );
  }
  visit(document, {
    Pair(_, pair) {
      const { key, value } = pair;
      const isNull = isScalar(value) && value.type === "PLAIN" && /^(|~|null)$/i.test(String(value.value));
      if (isNull && !(isScalar(key) && key.value === "answer")) pair.value = null;
    },
  });
  return withoutMaps(document.toJS({ mapAsMap: true }));
}

/** A choice may list its labels, where none has a description. Examples are checked once the labels are known. */
function bareQuestion(written: unknown): unknown {
  if (!isRecord(written)) return written;
  const { examples: _, ...question } = written;
  const { type, criteria } = question;
  const isList =
    type === "choice" && Array.isArray(criteria) && criteria.every((each) => typeof each === "string");
  return isList ? { ...question, criteria: orderedObject(criteria.map((label) => [label, null])) } : question;
}

function withWrittenExamples(set: LabelSet, { examples }: Record<string, unknown>): Question {
  const written = [examples ?? []].flat().map((example, at) => {
    const place = `Example ${at + 1} of ${quote(set.name)}`;
    const { state, answer } = isRecord(example) ? example : ({} as Record<string, unknown>);
    if (state == null || typeof answer !== "string") throw new Error(`${place} needs a state and an answer.`);
    return { place, state, answer };
  });
  return withExamples(set, written);
}

function questionsOf(parsed: unknown, limits: Limits): Questions {
  // The file may be a whole request.
  const inner = isRecord(parsed) ? parsed.questions : undefined;
  const written = isRecord(inner) && typeof inner.type !== "string" ? inner : parsed;
  if (!isRecord(written) || typeof written.type === "string")
    throw new Error(
      "It must give each question a name, with its type, instructions and criteria under that.",
    );
  const check = (entries: (readonly [string, unknown])[]) =>
    acceptRequest(QUESTIONS_URL, { state: "", questions: orderedObject(entries) }, limits).body
      .questions as Questions;
  const bare = check(Object.entries(written).map(([name, question]) => [name, bareQuestion(question)]));
  return check(
    Object.entries(bare).map(([name, question]) => [
      name,
      withWrittenExamples(new LabelSet(name, question), written[name] as Record<string, unknown>),
    ]),
  );
}

export async function readQuestionsFile(path: string, limits: Limits): Promise<Questions> {
  try {
    return questionsOf(parseYaml(await readSettingsFile(path, limits.maxRequestBytes)), limits);
  } catch (error) {
    throw new Error(`--questions ${path}: ${messageOf(error)}`);
  }
}
