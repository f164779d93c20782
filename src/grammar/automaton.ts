// Deterministic automata over characters: patterns, formats and ranges of numbers all become one.
import { type CharSet, has, union } from "./char-set.js";
import type { Budget } from "./refusals.js";
import type { Spelling } from "./spelling.js";
import { call, choice, countUpTo, EMPTY, jump, type Rule, sequence, type Term } from "./term.js";

export interface State {
  accepts: boolean;
  edges: Map<State, CharSet>;
  /** The fewest characters from here to a state that accepts. */
  distance: number;
}

export interface Machine<T> {
  start: T;
  /** Equal for places that behave alike. */
  key(place: T): string;
  accepts(place: T): boolean;
  /** No character may be in two of the sets. */
  moves(place: T): Iterable<[CharSet, T]>;
}

/** Visits every place that the machine can reach, and gives the first state. No edge leads to a dead end. */
export function explore<T>(machine: Machine<T>, budget: Budget, path: string): State {
  const found = new Map<string, { place: T; state: State }>();
  const sources = new Map<State, State[]>();
  const stateAt = (place: T) => {
    const key = machine.key(place);
    let state = found.get(key)?.state;
    if (!state) {
      budget.spend(40, path);
      state = { accepts: machine.accepts(place), edges: new Map(), distance: Number.POSITIVE_INFINITY };
      found.set(key, { place, state });
      sources.set(state, []);
    }
    return state;
  };
  const start = stateAt(machine.start);
  for (const { place, state } of found.values()) {
    for (const [chars, next] of machine.moves(place)) {
      const target = stateAt(next);
      const others = state.edges.get(target);
      budget.spend(8 + chars.length, path);
      state.edges.set(target, others ? union(others, chars) : chars);
      if (!others) sources.get(target)?.push(state);
    }
  }

  const nearestFirst = [...sources.keys()].filter((state) => state.accepts);
  for (const state of nearestFirst) state.distance = 0;
  for (const state of nearestFirst) {
    for (const source of sources.get(state) ?? []) {
      if (Number.isFinite(source.distance)) continue;
      source.distance = state.distance + 1;
      nearestFirst.push(source);
    }
  }
  for (const [state, from] of sources) {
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

/** The automaton's texts of up to `maxLength` characters. An edge is open only while the end is in reach. */
export function automatonTerm(start: State, spell: Spelling, maxLength = Number.POSITIVE_INFINITY): Term {
  const rules = new Map<State, Rule>();
  const ruleOf = (state: State): Rule => {
    const edge = ([target, chars]: [State, CharSet]) =>
      sequence(countUpTo(maxLength - target.distance), spell(chars), jump(ruleOf(target)));
    const rule =
      rules.get(state) ?? (() => choice([...[...state.edges].map(edge), ...(state.accepts ? [EMPTY] : [])]));
    rules.set(state, rule);
    return rule;
  };
  return start.distance > maxLength ? choice([]) : call(ruleOf(start));
}
