// Compiles a grammar to the bytecode that native/grammar/program.h describes.
import { invalid, tooLarge } from "./refusals.js";
import type { Rule, Term } from "./term.js";

const VERSION_WORD = 0x31524750;
const ENTRY = 1;
const MAX_WORDS = 2 ** 18;

const OPS = { byte: 0, token: 1, fork: 2, jump: 3, call: 4, return: 5, count: 6, atLeast: 7, atMost: 8 };

const instruction = (op: number, operand: number) => operand * 16 + op;
const opOf = (word: number) => word & 15;
const operandOf = (word: number) => word >>> 4;

class Writer {
  readonly words = [VERSION_WORD];
  /** The instructions that refer to each rule. A Map's iterator also visits what is added on the way. */
  readonly #uses = new Map<Rule, number[]>();
  readonly starts = new Map<Rule, number>();

  constructor(
    entry: Rule,
    private readonly path: string,
  ) {
    this.#uses.set(entry, []);
    for (const rule of this.#uses.keys()) {
      this.starts.set(rule, this.words.length);
      this.#write(rule());
      this.#add(OPS.return);
    }
    for (const [rule, start] of this.starts) {
      for (const at of this.#uses.get(rule) ?? []) this.#patch(at, start);
    }
  }

  #add(op: number, operand = 0): number {
    if (this.words.length === MAX_WORDS) throw tooLarge(this.path, "compiles to a grammar of over 1 MiB.");
    return this.words.push(instruction(op, operand)) - 1;
  }

  #patch(at: number, target = this.words.length): void {
    this.words[at] = instruction(opOf(this.words[at] as number), target);
  }

  #write(term: Term): void {
    switch (term.op) {
      case "byte":
        this.#add(OPS.byte, term.low + term.high * 256);
        break;
      case "bytes":
        for (let at = 0; at < term.bytes.length; at++) this.#add(OPS.byte, term.bytes.charCodeAt(at) * 257);
        break;
      case "sequence":
        for (const part of term.terms) this.#write(part);
        break;
      case "choice":
        this.#writeChoice(term.terms);
        break;
      case "call":
      case "jump": {
        const uses = this.#uses.get(term.rule) ?? [];
        this.#uses.set(term.rule, uses);
        uses.push(this.#add(OPS[term.op]));
        break;
      }
      default:
        this.#add(OPS[term.op], term.operand);
    }
  }

  #writeChoice(terms: Term[]): void {
    const exits = terms.slice(0, -1).map((term) => {
      const fork = this.#add(OPS.fork);
      this.#write(term);
      const exit = this.#add(OPS.jump);
      this.#patch(fork);
      return exit;
    });
    const last = terms.at(-1);
    // An empty choice matches nothing, and is compiled as a jump to itself.
    if (last) this.#write(last);
    else this.#add(OPS.jump, this.words.length);
    for (const exit of exits) this.#patch(exit);
  }
}

/** Marks the instructions from which some text leads to the end of their rule: backward reachability, by a worklist. */
function findLive(words: number[]): Uint8Array {
  const live = new Uint8Array(words.length);
  // For each target, a linked list of the instructions that point to it.
  const firstSource = new Uint32Array(words.length);
  const nextSource = new Uint32Array(words.length);
  const pending: number[] = [];
  for (let at = ENTRY; at < words.length; at++) {
    const word = words[at] as number;
    if (opOf(word) === OPS.return) pending.push(at);
    if (opOf(word) < OPS.fork || opOf(word) > OPS.call) continue;
    nextSource[at] = firstSource[operandOf(word)] as number;
    firstSource[operandOf(word)] = at;
  }
  const canFinish = (at: number) => {
    const word = words[at] as number;
    if (opOf(word) === OPS.jump) return live[operandOf(word)];
    return opOf(word) !== OPS.call || (live[operandOf(word)] && live[at + 1]);
  };
  for (let at = pending.pop(); at !== undefined; at = pending.pop()) {
    if (live[at] || !canFinish(at)) continue;
    live[at] = 1;
    if (at > ENTRY) pending.push(at - 1);
    for (let source = firstSource[at]; source; source = nextSource[source]) pending.push(source);
  }
  return live;
}

/**
 * Removes unproductive branches, so that a model is never led where it cannot finish. A rule in `needed`
 * that is left with no text is refused, under its path.
 */
export function compileProgram(grammar: Term, needed: Map<Rule, string>, path: string): Uint8Array {
  const { words, starts } = new Writer(() => grammar, path);
  const live = findLive(words);
  for (const [rule, name] of needed) {
    if (live[starts.get(rule) ?? ENTRY]) continue;
    throw invalid(name, "fits no value: its keywords contradict each other, or it must contain itself.");
  }
  const pruned = Uint32Array.from(words);
  for (let at = ENTRY; at < words.length; at++) {
    const word = words[at] as number;
    if (opOf(word) !== OPS.fork) continue;
    if (!live[at + 1]) pruned[at] = instruction(OPS.jump, operandOf(word));
    else if (!live[operandOf(word)]) pruned[at] = instruction(OPS.jump, at + 1);
  }
  return new Uint8Array(pruned.buffer);
}
