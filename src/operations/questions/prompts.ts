// The tokens of one request's prompts and labels, each known to fit.
import type { PromptImage, TokenId } from "../../addon/wire.js";
import type { PromptPicture, PromptTokens } from "../../prompt/image-parts.js";
import type { Prompter } from "../../prompt/prompter.js";
import { badRequest, contextExceeded, PlateauError } from "../../protocol/errors.js";
import type { Plan } from "../../protocol/plan.js";
import type { Question } from "../../protocol/questions.js";
import { quote } from "../../protocol/request-check.js";
import { commonPrefixLength } from "../../system/common-prefix.js";
import { LabelTree } from "./label-tree.js";
import { ANSWER_LEAD, NOTHING, optionsOf, type Subject, Wording } from "./wording.js";

export interface Prompt {
  /** Makes its tokens, followed by `path`. */
  tokens(path?: TokenId[]): Int32Array;
  images?: PromptImage[];
}

/** How a question's answer is read: after the chat and `lead`, the labels begin. */
export interface Labels {
  lead: TokenId[];
  tree: LabelTree;
}

const TOO_LONG = "context_length_exceeded";

export async function labelsOf(name: string, question: Question, prompter: Prompter): Promise<Labels> {
  const tokensOf = async (text: string) => [...(await prompter.continuation(text))];
  const names = optionsOf(question).map(({ label }) => label);
  const lead = await tokensOf(ANSWER_LEAD);
  let spellings = await Promise.all(names.map((label) => tokensOf(` ${label}`)));
  // Many tokenizers keep a space apart from a digit. In the prompt, it takes no fork of its own.
  const [space] = await tokensOf(" ");
  if (space !== undefined && spellings.every((tokens) => tokens[0] === space && tokens.length > 1)) {
    lead.push(space);
    spellings = spellings.map((tokens) => tokens.slice(1));
  }
  const joined = spellings.map((tokens) => tokens.join());
  const repeated = joined.findIndex((tokens, at) => joined.indexOf(tokens) !== at);
  if (repeated >= 0) {
    const first = names[joined.indexOf(joined[repeated] as string)];
    const param = `questions.${name}.criteria`;
    const message = `${param} has ${quote(first)} and ${quote(names[repeated])}, which this model reads alike. Rename one.`;
    throw badRequest("invalid_value", message, param);
  }
  return { lead, tree: new LabelTree(spellings) };
}

export class Prompts {
  readonly #wording: Wording;
  /** The first that was made. The others are nearly the same, so only their differing ends are held. */
  #first: Int32Array | undefined;

  constructor(
    private readonly questions: Question[],
    private readonly work: { prompter: Prompter; files: { pictures: PromptPicture[] }; plan: Plan },
  ) {
    this.#wording = new Wording(questions);
  }

  /** Throws a 400 that says whether it is the state or the questions that do not fit. */
  async of(subject: Subject, question: number, labels: Labels): Promise<Prompt> {
    try {
      const { prompt, images } = await this.#chat(subject, question, labels);
      return { tokens: this.#compact(prompt, labels.lead), images };
    } catch (error) {
      if (!(error instanceof PlateauError)) throw error;
      // The error of a chat names `messages`, which this request does not have.
      const { status, code, message, param } = error;
      if (code !== TOO_LONG)
        throw new PlateauError(status, code, message, param === "messages" ? null : param);
      if (subject === NOTHING)
        throw badRequest(TOO_LONG, `${error.message} ${this.#sizeOfQuestions()}`, "questions");
      await this.of(NOTHING, question, labels);
      throw badRequest(TOO_LONG, error.message, "state");
    }
  }

  async #chat(subject: Subject, question: number, { lead, tree }: Labels): Promise<PromptTokens> {
    const messages = this.#wording.messages(subject, question);
    const { prompter, files, plan } = this.work;
    const chat = await prompter.answerPrompt({ messages, pictures: files.pictures });
    const tokens = chat.prompt.length + lead.length + Math.max(...tree.forks.map(({ path }) => path.length));
    if (tokens <= plan.context) return chat;
    const problem = `The prompt has ${tokens} tokens. Shorten it, or raise --context.`;
    throw contextExceeded(plan.context, problem, "state");
  }

  #compact(chat: Int32Array, lead: TokenId[]): Prompt["tokens"] {
    this.#first ??= chat;
    const start = this.#first.subarray(0, commonPrefixLength(this.#first, chat));
    const end = Int32Array.from([...chat.subarray(start.length), ...lead]);
    return (path = []) => {
      const tokens = new Int32Array(start.length + end.length + path.length);
      tokens.set(start);
      tokens.set(end, start.length);
      tokens.set(path, start.length + end.length);
      return tokens;
    };
  }

  #sizeOfQuestions(): string {
    const total = (count: (question: Question) => number) =>
      this.questions.reduce((sum, question) => sum + count(question), 0);
    const labels = total((question) => optionsOf(question).length);
    const examples = total((question) => question.examples?.length ?? 0);
    return `That is for the questions alone (labels: ${labels}, examples: ${examples}), with no state.`;
  }
}
