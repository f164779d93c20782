// A template's syntax tree, as @huggingface/jinja parses it. That package does not export the types of its nodes.
import { parse, tokenize } from "@huggingface/jinja";

export type Name = { type: "Identifier"; value: string };
export type Call = { type: "CallExpression"; callee: Expression; args: Argument[] };
export type Keyword = { type: "KeywordArgumentExpression"; key: Name; value: Expression };
export type Argument =
  | Expression
  | Keyword
  | { type: "SpreadExpression"; argument: Expression }
  | { type: "KeywordSpreadExpression"; argument: Expression };
export type Filter = Name | (Call & { callee: Name });
export type Slice = { type: "SliceExpression"; start?: Expression; stop?: Expression; step?: Expression };
export type Member = {
  type: "MemberExpression";
  object: Expression;
  property: Expression | Slice;
  computed: boolean;
};

export type Expression =
  | Name
  | Call
  | Member
  | { type: "StringLiteral"; value: string }
  | { type: "IntegerLiteral" | "FloatLiteral"; value: number }
  | { type: "ArrayLiteral" | "TupleLiteral"; value: Expression[] }
  | { type: "ObjectLiteral"; value: Map<Expression, Expression> }
  | { type: "UnaryExpression"; operator: { value: string }; argument: Expression }
  | { type: "BinaryExpression"; operator: { value: string }; left: Expression; right: Expression }
  | { type: "FilterExpression"; operand: Expression; filter: Filter }
  | { type: "SelectExpression"; lhs: Expression; test: Expression }
  | { type: "Ternary"; condition: Expression; trueExpr: Expression; falseExpr: Expression };

export type For = {
  type: "For";
  loopvar: Expression;
  iterable: Expression;
  body: Statement[];
  defaultBlock: Statement[];
};

export type Statement =
  | Expression
  | For
  | { type: "If"; test: Expression; body: Statement[]; alternate: Statement[] }
  | { type: "Set"; assignee: Expression; value: Expression | null; body: Statement[] }
  | { type: "Macro"; name: Name; args: (Name | Keyword)[]; body: Statement[] }
  | { type: "CallStatement"; call: Call; callerArgs: (Name | Keyword)[] | null; body: Statement[] }
  | { type: "FilterStatement"; filter: Filter; body: Statement[] }
  | { type: "Break" | "Continue" | "Comment" };

type Token = ReturnType<typeof tokenize>[number];

const OPERATOR_WORDS = ["and", "or", "if", "else", "in", "is", "not"];

const isWord = (token: Token | undefined, word: string) =>
  token?.type === "Identifier" && token.value === word;

function isOperand({ type, value }: Token): boolean {
  return type === "Identifier" ? !OPERATOR_WORDS.includes(value) : type.endsWith("Literal");
}

/**
 * The parser takes no argument after a test. Tests bind as tightly as filters, so `x is not sameas true` is given to it
 * as a filter whose name is "is not sameas", with the argument in brackets.
 */
function testsAsFilters(tokens: Token[]): Token[] {
  const rewritten: Token[] = [];
  for (let at = 0; at < tokens.length; at++) {
    if (!isWord(tokens[at], "is") || tokens[at - 1]?.type === "Dot") {
      rewritten.push(tokens[at] as Token);
      continue;
    }
    const words = tokens.slice(at, at + (isWord(tokens[at + 1], "not") ? 3 : 2));
    const name = words.map(({ value }) => value).join(" ");
    rewritten.push({ type: "Pipe", value: "|" }, { type: "Identifier", value: name });
    at += words.length - 1;
    const argument = tokens[at + 1];
    if (!argument || !isOperand(argument)) continue;
    rewritten.push({ type: "OpenParen", value: "(" }, argument, { type: "CloseParen", value: ")" });
    at++;
  }
  return rewritten;
}

/** transformers' own tag, which marks an answer for training. It only renders its body. */
const GENERATION = /(?<=\{%-?\s*)(end)?generation(?=\s*-?%\})/g;

/** Throws if the source is not Jinja. */
export function parseTemplate(source: string): Statement[] {
  const plain = source.replace(/\r\n?/g, "\n").replace(GENERATION, (_, end) => (end ? "endif" : "if true"));
  return parse(testsAsFilters(tokenize(plain, { trim_blocks: true, lstrip_blocks: true })))
    .body as Statement[];
}
