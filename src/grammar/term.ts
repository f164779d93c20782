// Combinators for a grammar over bytes and control tokens. program.ts turns them into the matcher's instructions.
import { commonPrefixLength } from "../system/common-prefix.js";

/**
 * A nonterminal, as a thunk. It is compiled once, when the program first refers to it, so rules can be mutually
 * recursive and the compiler needs no recursion.
 */
export type Rule = () => Term;

export type Term =
  | { op: "byte"; low: number; high: number }
  | { op: "bytes"; bytes: string }
  | { op: "token" | "count" | "atLeast" | "atMost"; operand: number }
  | { op: "sequence" | "choice"; terms: Term[] }
  | { op: "call" | "jump"; rule: Rule };

/** No reply gets this long, and an instruction has no room for more. */
const MAX_COUNT = 2 ** 28 - 1;

/** The UTF-8 of `text`, with a character for each byte. */
export const bytesOf = (text: string): string => Buffer.from(text).toString("latin1");

export const byte = (low: number, high = low): Term => ({ op: "byte", low, high });
export const text = (value: string): Term => ({ op: "bytes", bytes: bytesOf(value) });
export const controlToken = (token: number): Term => ({ op: "token", operand: token });
export const sequence = (...terms: Term[]): Term => ({ op: "sequence", terms });
export const choice = (terms: Term[]): Term => ({ op: "choice", terms });

export const EMPTY = sequence();
/** Matches nothing. Whatever needs it is left out of the program. */
export const NEVER = choice([]);
export const optional = (term: Term): Term => choice([term, EMPTY]);

/** Runs the rule with a count of its own, which starts at 0. */
export const call = (rule: Rule): Term => ({ op: "call", rule });
/** A tail call: the rule takes over the running call, and its count. */
export const jump = (rule: Rule): Term => ({ op: "jump", rule });

export const COUNT: Term = { op: "count", operand: 0 };
export const atLeast = (count: number): Term => ({ op: "atLeast", operand: Math.min(count, MAX_COUNT) });

/** Adds 1 to the count, if the sum is at most `limit`. */
export function countUpTo(limit: number): Term {
  if (limit >= MAX_COUNT) return EMPTY;
  return limit < 1 ? NEVER : sequence({ op: "atMost", operand: limit - 1 }, COUNT);
}

export function repeat(term: Term, min = 0, max = Number.POSITIVE_INFINITY): Term {
  if (min > max) return NEVER;
  const step = max < MAX_COUNT ? countUpTo(max) : min > 1 ? COUNT : EMPTY;
  const again: Rule = () => sequence(step, term, jump(loop));
  const loop: Rule = () => choice([jump(again), min > 1 ? atLeast(min) : EMPTY]);
  return call(min > 0 ? again : loop);
}

/** One of `texts`, as a trie: however many there are, the matcher follows one at a time. */
export function oneOfTexts(texts: string[]): Term {
  const trie = (sorted: string[]): Term => {
    const first = sorted[0] ?? "";
    const shared = commonPrefixLength(first, sorted.at(-1) ?? "");
    const groups = new Map<string, string[]>();
    for (const bytes of sorted) {
      const group = groups.get(bytes.charAt(shared)) ?? [];
      groups.set(bytes.charAt(shared), group);
      group.push(bytes.slice(shared));
    }
    const branches = [...groups].map(([next, group]) => (next === "" ? EMPTY : jump(() => trie(group))));
    return sequence({ op: "bytes", bytes: first.slice(0, shared) }, choice(branches));
  };
  return call(() => trie(texts.map(bytesOf).sort()));
}
