// Conditions on the rest of a text. They join by "and", "or" and "not", which covers lookaheads, several
// patterns on one string, and keys that must differ from others.
import { explore, type State } from "./automaton.js";
import { ANY_CHAR, type CharSet, has, intersect, range, subtract } from "./char-set.js";
import { type Budget, tooLarge } from "./refusals.js";

interface Read {
  kind: "read";
  chars: CharSet;
  next: Condition;
}

export type Condition =
  Read | { kind: "any" | "all"; of: Condition[] } | { kind: "not"; of: Condition } | { kind: "atStart" };

export const read = (chars: CharSet, next: Condition): Condition => ({ kind: "read", chars, next });
export const any = (of: Condition[]): Condition => ({ kind: "any", of });
export const all = (of: Condition[]): Condition => ({ kind: "all", of });
export const not = (of: Condition): Condition => ({ kind: "not", of });

export const ANYTHING = all([]);
export const AT_START: Condition = { kind: "atStart" };
export const AT_END = not(read(ANY_CHAR, ANYTHING));

/** `next`, after any number of turns through `body`. */
export function loop(body: (again: Condition) => Condition, next: Condition): Condition {
  const of = [next];
  const again = any(of);
  of.push(body(again));
  return again;
}

export const somewhere = (condition: Condition) => loop((again) => read(ANY_CHAR, again), condition);

export function literal(text: string, next: Condition): Condition {
  return [...text].reduceRight((rest, char) => read(range(char.codePointAt(0) as number), rest), next);
}

/** Holds if all terms of some clause do. A term is twice the number of a `Read`, plus 1 if it is negated. */
type Formula = number[][];

const TRUE: Formula = [[]];
const MAX_NESTING = 64;

class Solver {
  readonly #reads: Read[] = [];
  readonly #numbers = new Map<Read, number>();
  readonly #sequels = new Map<number, Formula>();

  constructor(
    private readonly budget: Budget,
    private readonly path: string,
  ) {}

  /** Follows `condition` up to where it reads. `inside` holds the joins that led here without reading. */
  expand(condition: Condition, atStart: boolean, inside: Condition[] = []): Formula {
    if (inside.length > MAX_NESTING) throw tooLarge(this.path, "has too many assertions in a row.");
    const parts: Formula[] = [];
    const reached = new Set([condition]);
    for (const part of reached) {
      this.budget.spend(2, this.path);
      if (inside.includes(part)) continue;
      const inner = (of: Condition) => this.expand(of, atStart, [...inside, part]);
      if (part.kind === "any") for (const of of part.of) reached.add(of);
      else if (part.kind === "all") parts.push(this.#both(part.of.map(inner)));
      else if (part.kind === "not") parts.push(this.#negate(inner(part.of)));
      else if (part.kind === "read") parts.push([[2 * this.#numberOf(part)]]);
      else if (atStart) parts.push(TRUE);
    }
    return this.#tidy(parts.flat());
  }

  *moves(formula: Formula): Iterable<[CharSet, Formula]> {
    const sets = new Set(formula.flat().map((term) => this.#readOf(term).chars));
    let classes = [ANY_CHAR];
    for (const set of sets) {
      classes = classes.flatMap((chars) => {
        this.budget.spend(2 + (chars.length + set.length) / 4, this.path);
        return [intersect(chars, set), subtract(chars, set)].filter((part) => part.length > 0);
      });
    }
    for (const chars of classes) {
      const after = (term: number) => this.#after(term, chars[0] as number);
      const next = this.#tidy(formula.flatMap((clause) => this.#both(clause.map(after))));
      if (next.length > 0) yield [chars, next];
    }
  }

  #numberOf(part: Read): number {
    if (!this.#numbers.has(part)) this.#numbers.set(part, this.#reads.push(part) - 1);
    return this.#numbers.get(part) as number;
  }

  #readOf(term: number): Read {
    return this.#reads[term >> 1] as Read;
  }

  #after(term: number, char: number): Formula {
    const { chars, next } = this.#readOf(term);
    const negated = term % 2 === 1;
    if (!has(chars, char)) return negated ? TRUE : [];
    let sequel = this.#sequels.get(term);
    if (!sequel) {
      sequel = negated ? this.#negate(this.expand(next, false)) : this.expand(next, false);
      this.#sequels.set(term, sequel);
    }
    return sequel;
  }

  #negate(formula: Formula): Formula {
    return this.#both(formula.map((clause) => clause.map((term) => [term ^ 1])));
  }

  #both(formulas: Formula[]): Formula {
    this.budget.spend(1 + formulas.length, this.path);
    if (formulas.length === 1) return formulas[0] as Formula;
    const join = (a: number[], b: number[]) => {
      this.budget.spend(4 + a.length + b.length, this.path);
      return [...new Set([...a, ...b])].sort((x, y) => x - y);
    };
    // Most have one clause, and those join in one move.
    const certain = formulas.flatMap((formula) => (formula.length === 1 ? formula.flat() : []));
    return formulas
      .filter((formula) => formula.length !== 1)
      .reduce((a, b) => this.#tidy(a.flatMap((x) => b.map((y) => join(x, y)))), [join(certain, [])]);
  }

  /** Gives equal formulas the same order, so that they make one state. */
  #tidy(formula: Formula): Formula {
    if (formula.length < 2) return formula;
    this.budget.spend(4 * formula.length, this.path);
    const clauses = new Map(formula.map((clause) => [clause.join(), clause]));
    return clauses.has("") ? TRUE : [...clauses.keys()].sort().map((key) => clauses.get(key) as number[]);
  }
}

/** The automaton of the texts that meet `condition`. */
export function solve(condition: Condition, budget: Budget, path: string): State {
  const solver = new Solver(budget, path);
  const machine = {
    start: solver.expand(condition, true),
    key: (formula: Formula) => `${formula.length}:${formula.join("|")}`,
    accepts: (formula: Formula) => formula.some((clause) => clause.every((term) => term % 2 === 1)),
    moves: (formula: Formula) => solver.moves(formula),
  };
  return explore(machine, budget, path);
}
