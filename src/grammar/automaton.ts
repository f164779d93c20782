// Deterministic finite automata (DFAs) over characters: patterns, formats and ranges of numbers all become one.
import type { CharEncoder } from "./char-encoding.js";
import { type CharSet, has, union } from "./char-set.js";
import type { Budget } from "./refusals.js";
import { call, choice, countUpTo, EMPTY, jump, type Rule, sequence, type Term } from "./term.js";

export interface State {
  accepts: boolean;
  edges: Map<State, CharSet>;
  /** The fewest characters from here to a state that accepts. */
  distance: number;
}

/** A DFA that is given by functions. `T` is whatever describes a position in it. */
export interface Machine<T> {
  start: T;
  /** Equal for positions that behave alike. */
  key(position: T): string;
  accepts(position: T): boolean;
  /** No character may be in two of the sets. */
  transitions(position: T): Iterable<[CharSet, T]>;
}

/** Builds every reachable state by breadth-first search, and gives the first. Edges to dead ends are removed. */
export function buildAutomaton<T>(machine: Machine<T>, budget: Budget, path: string): State {
  const found = new Map<string, { position: T; state: State }>();
  const predecessors = new Map<State, State[]>();
  const stateAt = (position: T) => {
    const key = machine.key(position);
    let state = found.get(key)?.state;
    if (!state) {
      budget.spend(40, path);
      state = { accepts: machine.accepts(position), edges: new Map(), distance: Number.POSITIVE_INFINITY };
      found.set(key, { position, state });
      predecessors.set(state, []);
    }
    return state;
  };
  const start = stateAt(machine.start);
  for (const { position, state } of found.values()) {
    for (const [chars, next] of machine.transitions(position)) {
      const target = stateAt(next);
      const others = state.edges.get(target);
      budget.spend(8 + chars.length, path);
      state.edges.set(target, others ? union(others, chars) : chars);
      if (!others) predecessors.get(target)?.push(state);
    }
  }

  // A second search, backwards from the accepting states, gives the distances.
  const nearestFirst = [...predecessors.keys()].filter((state) => state.accepts);
  for (const state of nearestFirst) state.distance = 0;
  for (const state of nearestFirst) {
    for (const source of predecessors.get(state) ?? []) {
      if (Number.isFinite(source.distance)) continue;
      source.distance = state.distance + 1;
      nearestFirst.push(source);
    }
  }
  for (const [state, from] of predecessors) {
    if (!Number.isFinite(state.distance)) for (const source of from) source.edges.delete(state);
  }
  return start;
}

export function accepts(start: State, text: string): boolean {
  let state: State | undefined = start;
  for (const char of text) {
    const code = char.codePointAt(0) as number;
    state = [...state.edges].find(([, chars]) => has(chars, code))?.[0];
    if (!state) return false;
  }
  return state.accepts;
}

/** The automaton's texts of up to `maxLength` characters. An edge is taken only if the text can still end in time. */
export function automatonTerm(start: State, encode: CharEncoder, maxLength = Number.POSITIVE_INFINITY): Term {
  const rules = new Map<State, Rule>();
  const ruleOf = (state: State): Rule => {
    const edge = ([target, chars]: [State, CharSet]) =>
      sequence(countUpTo(maxLength - target.distance), encode(chars), jump(ruleOf(target)));
    const rule =
      rules.get(state) ?? (() => choice([...[...state.edges].map(edge), ...(state.accepts ? [EMPTY] : [])]));
    rules.set(state, rule);
    return rule;
  };
  return start.distance > maxLength ? choice([]) : call(ruleOf(start));
}
