// Translates a schema's regular expression into a condition, as Thompson's construction does for an NFA.
// The expression itself is never run.
import { type AST, RegExpParser } from "@eslint-community/regexpp";
import { messageOf } from "../protocol/errors.js";
import { quote } from "../protocol/request-check.js";
import { ANY_CHAR, type CharSet, charsIn, charsMatching, range, subtract, union } from "./char-set.js";
import {
  ANYTHING,
  AT_END,
  AT_START,
  all,
  any,
  type Condition,
  loop,
  not,
  read,
  somewhere,
} from "./condition.js";
import { type Budget, invalid, tooLarge, unsupported } from "./refusals.js";

// The parser recurses once for each open group, so these two also bound the stack.
const MAX_PATTERN_LENGTH = 4096;
const MAX_GROUPS = 256;

const LINE_ENDS = charsIn("\n\r\u2028\u2029");
const DIGITS = range(0x30, 0x39);
const ESCAPES = {
  digit: DIGITS,
  word: [DIGITS, range(0x41, 0x5a), range(0x61, 0x7a), charsIn("_")].reduce(union),
  space: [LINE_ENDS, range(0x2000, 0x200a), charsIn("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff")].reduce(
    union,
  ),
};

function parse(source: string, path: string): AST.Pattern {
  if (source.length > MAX_PATTERN_LENGTH || source.split("(").length > MAX_GROUPS + 1) {
    throw tooLarge(path, `has more than ${MAX_PATTERN_LENGTH} characters or ${MAX_GROUPS} groups.`);
  }
  const parser = new RegExpParser({ ecmaVersion: 2024 });
  try {
    return parser.parsePattern(source, 0, source.length, { unicode: true });
  } catch (error) {
    // The older syntax takes a needless escape, a lone brace or a class such as [\w-.], as Python does. But it would
    // read what only Python means, such as \Z or {,3}, as plain characters.
    const problem = messageOf(error).split(": ").at(-1);
    if (/\\[A-Zpz]|(?<!\\)\{,\d+\}/.test(source.replace(/\\[\\DSW]/g, ""))) {
      throw invalid(path, `is not a JavaScript regular expression: ${problem}.`);
    }
  }
  try {
    return parser.parsePattern(source, 0, source.length, { unicode: false });
  } catch (error) {
    throw invalid(path, `is not a JavaScript regular expression: ${messageOf(error).split(": ").at(-1)}.`);
  }
}

/** The patterns of one request. */
export class Patterns {
  /** By source text, so that equal classes are one set. */
  readonly #classes = new Map<string, CharSet>();

  constructor(private readonly budget: Budget) {}

  /** As in JSON Schema, a pattern may match anywhere unless it is anchored. */
  condition(source: string, path: string): Condition {
    this.budget.spend(4 * source.length, path);
    return somewhere(this.#alternatives(parse(source, path), ANYTHING, path));
  }

  wholeCondition(source: string, path: string): Condition {
    this.budget.spend(4 * source.length, path);
    return this.#alternatives(parse(source, path), AT_END, path);
  }

  #alternatives(group: { alternatives: AST.Alternative[] }, next: Condition, path: string): Condition {
    const chain = ({ elements }: AST.Alternative) =>
      elements.reduceRight((rest, element) => this.#element(element, rest, path), next);
    return any(group.alternatives.map(chain));
  }

  #element(node: AST.Element, next: Condition, path: string): Condition {
    this.budget.spend(4, path);
    switch (node.type) {
      case "Group":
      case "CapturingGroup":
        return this.#alternatives(node, next, path);
      case "Quantifier": {
        const once = (rest: Condition) => this.#element(node.element, rest, path);
        const endless = !Number.isFinite(node.max);
        let rest = endless ? loop(once, next) : next;
        for (let count = node.min; !endless && count < node.max; count++) rest = any([next, once(rest)]);
        for (let count = 0; count < node.min; count++) rest = once(rest);
        return rest;
      }
      case "Assertion":
        return all([this.#assertion(node, path), next]);
      default:
        return read(this.#chars(node, path), next);
    }
  }

  #assertion(node: AST.Assertion, path: string): Condition {
    if (node.kind === "start") return AT_START;
    if (node.kind === "end") return AT_END;
    if (node.kind !== "lookahead") throw unsupported(path, `, because ${quote(node.raw)} looks back.`);
    const ahead = this.#alternatives(node, ANYTHING, path);
    return node.negate ? not(ahead) : ahead;
  }

  #chars(node: AST.Node, path: string): CharSet {
    if (node.type === "Character") return range(node.value);
    if (node.type === "CharacterClassRange") return range(node.min.value, node.max.value);
    if (node.type !== "CharacterClass" && node.type !== "CharacterSet") {
      throw unsupported(path, `, because ${quote(node.raw)} refers to an earlier group.`);
    }
    const chars = this.#classes.get(node.raw) ?? this.#members(node, path);
    this.#classes.set(node.raw, chars);
    return chars;
  }

  #members(node: AST.CharacterClass | AST.CharacterSet, path: string): CharSet {
    let chars: CharSet = [];
    if (node.type === "CharacterClass") {
      for (const element of node.elements) {
        chars = union(chars, this.#chars(element, path));
        this.budget.spend(1 + chars.length / 4, path);
      }
    } else if (node.kind === "any") return subtract(ANY_CHAR, LINE_ENDS);
    else if (node.kind === "property") {
      this.budget.spend(250_000, path);
      return charsMatching(node.raw);
    } else chars = ESCAPES[node.kind];
    return node.negate ? subtract(ANY_CHAR, chars) : chars;
  }
}
