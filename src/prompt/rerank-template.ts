// The prompt in which a decoder is asked about a query and a document. The template is filled once, with marks in
// place of the user's texts. Those then go in as values, so they never reach Jinja and never spell a control token.
import type { TokenId } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { compileTemplate } from "../jinja/template.js";
import { badRequest, messageOf } from "../protocol/errors.js";
import type { Segment } from "../protocol/variables.js";

type Field = "instruction" | "query" | "document";

/** Gives the prompt's text. Without an instruction, the template's own applies. */
export type RerankTemplate = (texts: { instruction?: string; query: string; document: string }) => string;

/** A field's name between noncharacters. The em spaces around them are gone where a template trims the text. */
const markOf = (field: Field) => `\u2003\ufdd1${field}\ufdd1\u2003`;
const MARK = /\u2003?\ufdd1(instruction|query|document)\ufdd1\u2003?/g;

/** As sentence-transformers and vLLM have it: a chat whose messages have the roles `query` and `document`. */
function jinjaTemplate(source: string, variables: object): RerankTemplate {
  return ({ instruction, query, document }) => {
    const messages = [
      ...(instruction ? [{ role: "system", content: instruction }] : []),
      { role: "query", content: query },
      { role: "document", content: document },
    ];
    return compileTemplate(source)(
      { ...variables, messages, ...(instruction && { instruction }) },
      new Date(),
    );
  };
}

/** As a GGUF file has it: a text with {query} and {document}. Qwen's has its instruction on the `<Instruct>` line. */
function plainTemplate(source: string): RerankTemplate {
  return ({ instruction, query, document }) =>
    source
      .replace(/(?<=^<Instruct>: ).*/m, (own) => instruction ?? own)
      .replaceAll("{query}", query)
      .replaceAll("{document}", document);
}

/** Undefined for a model that takes its texts between control tokens. `given` is that of --chat-template. */
export function rerankTemplateOf(
  { facts, vocabulary, embeddingRules }: Session,
  given: string | null,
): RerankTemplate | undefined {
  const { rerankPrompt, pairFrame, addsGenerationPrompt } = embeddingRules;
  if (facts.task !== "rerank" || facts.encoder || (pairFrame && !given)) return undefined;
  if (rerankPrompt && !given) return plainTemplate(rerankPrompt);
  const spelling = (token: TokenId | null) => (token === null ? "" : vocabulary.name(token));
  return jinjaTemplate(given ?? facts.chatTemplate ?? "", {
    bos_token: spelling(facts.bos),
    eos_token: spelling(facts.eos),
    add_generation_prompt: addsGenerationPrompt,
  });
}

function unusable(problem: string): never {
  throw badRequest(
    "no_chat_template",
    `The reranker's template ${problem}. Start with --chat-template FILE, for messages with the roles query and document.`,
  );
}

/** What the prompts of one request have in common. */
export interface RerankLayout {
  /** All up to the document, less the spaces just before it: a tokenizer joins those to the document's first word. */
  before: Segment[];
  after: Segment[];
  hasInstruction: boolean;
  /** A document as the prompt has it, after those spaces. */
  placed(document: string): string;
}

export function layOut(template: RerankTemplate, query: string, instruction: string): RerankLayout {
  let text: string;
  try {
    const marks = { query: markOf("query"), document: markOf("document") };
    text = template({ ...marks, instruction: instruction ? markOf("instruction") : undefined });
  } catch (error) {
    unusable(`failed: ${messageOf(error)}`);
  }
  const marks = [...text.matchAll(MARK)];
  const fields = marks.map(([, field]) => field);
  if (!/^(query,)+document$/.test(fields.filter((field) => field !== "instruction").join()))
    unusable("must give the query, and then the document once");

  const asPlaced = (mark: string, value: string) => (mark.startsWith("\u2003") ? value : value.trim());
  function segmentsOf(part: string): Segment[] {
    const segments: Segment[] = [];
    let from = 0;
    for (const { 0: mark, 1: field, index } of part.matchAll(MARK)) {
      segments.push(part.slice(from, index), {
        value: asPlaced(mark, field === "query" ? query : instruction),
      });
      from = index + mark.length;
    }
    return [...segments, part.slice(from)];
  }

  const { 0: mark, index } = marks[fields.indexOf("document")] as RegExpExecArray;
  const before = text.slice(0, index).replace(/ +$/, "");
  const spaces = text.slice(before.length, index);
  return {
    before: segmentsOf(before),
    after: segmentsOf(text.slice(index + mark.length)),
    hasInstruction: fields.includes("instruction"),
    placed: (document) => spaces + asPlaced(mark, document),
  };
}
