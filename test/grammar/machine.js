// A plain interpreter of compiled grammars, so that the compiler can be tested on thousands of texts with no model.
// A symbol is a byte, or 256 plus a control token.
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { compileReplyGrammar } from "../../dist/tools/reply-grammar.js";

const [BYTE, TOKEN, FORK, JUMP, CALL, RETURN, COUNT, AT_LEAST, AT_MOST] = Array(9).keys();

export const responseFormat = (schema) => ({ type: "json_schema", json_schema: { name: "answer", schema } });

export function machineFor(schema, limits = DEFAULT_LIMITS) {
  const fields = { response_format: responseFormat(schema) };
  return new Machine(compileReplyGrammar({ fields, limits }, "full").grammar);
}

/** For each instruction, the fewest symbols to the end of its rule, if counts are left aside. */
function distancesIn(words) {
  const distances = new Float64Array(words.length).fill(Number.POSITIVE_INFINITY);
  const from = (pc) => {
    const [op, target, next] = [words[pc] & 15, distances[words[pc] >>> 4], distances[pc + 1]];
    if (op === RETURN) return 0;
    if (op === JUMP) return target;
    if (op === FORK) return Math.min(target, next);
    return next + (op === CALL ? target : Number(op === BYTE || op === TOKEN));
  };
  for (let changed = true; changed; ) {
    changed = false;
    for (let pc = words.length - 1; pc > 0; pc--) {
      changed ||= from(pc) < distances[pc];
      distances[pc] = from(pc);
    }
  }
  return distances;
}

export class Machine {
  #words;
  #distances;

  constructor(grammar) {
    this.#words = new Uint32Array(grammar.buffer);
  }

  /** Takes text, or symbols. */
  accepts(input) {
    let state = this.#settle([{ pc: 1, count: 0, caller: null }]);
    for (const symbol of typeof input === "string" ? Buffer.from(input) : input)
      state = this.#after(state, symbol);
    return state.complete;
  }

  /** The symbols of a random text of the grammar. Throws if it is led into a dead end. */
  walk(dice) {
    const symbols = [];
    let state = this.#settle([{ pc: 1, count: 0, caller: null }]);
    while (!state.complete || dice.int(0, state.readers.length) > 0) {
      if (state.readers.length === 0) throw new Error(`A dead end follows ${Buffer.from(symbols)}`);
      const { low, high } = dice.pick(this.#hurried(state.readers, dice.int(0, symbols.length) > 100));
      symbols.push(dice.pick([low, high, dice.int(low, high)]));
      state = this.#after(state, symbols.at(-1));
    }
    return symbols;
  }

  text(dice) {
    return new TextDecoder("utf-8", { fatal: true }).decode(Uint8Array.from(this.walk(dice)));
  }

  /** Chance alone would hardly ever spell a closing tag, so a walk makes more for the end the longer it gets. */
  #hurried(readers, hurry) {
    if (!hurry) return readers;
    this.#distances ??= distancesIn(this.#words);
    const distance = (thread) => (thread ? this.#distances[thread.pc] + distance(thread.caller) : 0);
    const least = Math.min(...readers.map(({ next }) => distance(next)));
    return readers.filter(({ next }) => distance(next) === least);
  }

  #after({ readers }, symbol) {
    return this.#settle(
      readers.filter(({ low, high }) => symbol >= low && symbol <= high).map(({ next }) => next),
    );
  }

  #settle(pending) {
    const state = { readers: [], complete: false };
    const seen = new Map();
    for (const { pc, count, caller } of pending) {
      const places = seen.get(caller) ?? new Set();
      if (places.has(count * 2 ** 18 + pc)) continue;
      seen.set(caller, places.add(count * 2 ** 18 + pc));
      const [op, operand] = [this.#words[pc] & 15, this.#words[pc] >>> 4];
      const next = { pc: pc + 1, count: op === COUNT ? count + 1 : count, caller };
      if (op === BYTE) state.readers.push({ low: operand & 255, high: operand >> 8, next });
      if (op === TOKEN) state.readers.push({ low: 256 + operand, high: 256 + operand, next });
      if (op === FORK || op === JUMP) pending.push({ pc: operand, count, caller });
      if (op === CALL) pending.push({ pc: operand, count: 0, caller: next });
      if (op === RETURN && caller) pending.push(caller);
      if (op === RETURN && !caller) state.complete = true;
      const holds = (op === AT_LEAST && count >= operand) || (op === AT_MOST && count <= operand);
      if (holds || op === FORK || op === COUNT) pending.push(next);
    }
    return state;
  }
}
