// Regular expressions with "and" and "not", turned into a DFA by partial derivatives (Brzozowski, Antimirov).
// The two operators cover lookaheads, several patterns on one string, and keys that must differ from others.
// A condition is about the rest of a text: `read` takes one character, and names the condition on what follows.
import { buildAutomaton, type State } from "./automaton.js";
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

/** `next`, after any number of repetitions of `body`: the Kleene star. */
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

/**
 * A DFA state, in disjunctive normal form: it holds if all the literals of some clause do.
 * A literal is twice the number of a `Read`, plus 1 if it is negated.
 */
type Formula = number[][];

const TRUE: Formula = [[]];
const MAX_NESTING = 64;

class Derivatives {
  readonly #reads: Read[] = [];
  readonly #numbers = new Map<Read, number>();
  readonly #derivatives = new Map<number, Formula>();

  constructor(
    private readonly budget: Budget,
    private readonly path: string,
  ) {}

  /** The epsilon closure of `condition`. `inside` holds the "all" and "not" nodes that led here, to stop at a cycle. */
  expand(condition: Condition, atStart: boolean, inside: Condition[] = []): Formula {
    if (inside.length > MAX_NESTING) throw tooLarge(this.path, "has too many assertions in a row.");
    const parts: Formula[] = [];
    const reached = new Set([condition]);
    for (const part of reached) {
      this.budget.spend(2, this.path);
      if (inside.includes(part)) continue;
      const inner = (of: Condition) => this.expand(of, atStart, [...inside, part]);
      if (part.kind === "any") for (const of of part.of) reached.add(of);
      else if (part.kind === "all") parts.push(this.#conjoin(part.of.map(inner)));
      else if (part.kind === "not") parts.push(this.#negate(inner(part.of)));
      else if (part.kind === "read") parts.push([[2 * this.#numberOf(part)]]);
      else if (atStart) parts.push(TRUE);
    }
    return this.#normalize(parts.flat());
  }

  /** The derivative for each class of characters that the formula tells apart (its minterms). */
  *transitions(formula: Formula): Iterable<[CharSet, Formula]> {
    const sets = new Set(formula.flat().map((lit) => this.#readOf(lit).chars));
    let classes = [ANY_CHAR];
    for (const set of sets) {
      classes = classes.flatMap((chars) => {
        this.budget.spend(2 + (chars.length + set.length) / 4, this.path);
        return [intersect(chars, set), subtract(chars, set)].filter((part) => part.length > 0);
      });
    }
    for (const chars of classes) {
      const derive = (lit: number) => this.#derivative(lit, chars[0] as number);
      const next = this.#normalize(formula.flatMap((clause) => this.#conjoin(clause.map(derive))));
      if (next.length > 0) yield [chars, next];
    }
  }

  #numberOf(part: Read): number {
    if (!this.#numbers.has(part)) this.#numbers.set(part, this.#reads.push(part) - 1);
    return this.#numbers.get(part) as number;
  }

  #readOf(lit: number): Read {
    return this.#reads[lit >> 1] as Read;
  }

  #derivative(lit: number, char: number): Formula {
    const { chars, next } = this.#readOf(lit);
    const negated = lit % 2 === 1;
    if (!has(chars, char)) return negated ? TRUE : [];
    let derivative = this.#derivatives.get(lit);
    if (!derivative) {
      derivative = negated ? this.#negate(this.expand(next, false)) : this.expand(next, false);
      this.#derivatives.set(lit, derivative);
    }
    return derivative;
  }

  #negate(formula: Formula): Formula {
    return this.#conjoin(formula.map((clause) => clause.map((lit) => [lit ^ 1])));
  }

  #conjoin(formulas: Formula[]): Formula {
    this.budget.spend(1 + formulas.length, this.path);
    if (formulas.length === 1) return formulas[0] as Formula;
    const join = (a: number[], b: number[]) => {
      this.budget.spend(4 + a.length + b.length, this.path);
      return [...new Set([...a, ...b])].sort((x, y) => x - y);
    };
    // Most formulas have one clause. Those are merged at once, and only the others are multiplied out.
    const single = formulas.flatMap((formula) => (formula.length === 1 ? formula.flat() : []));
    return formulas
      .filter((formula) => formula.length !== 1)
      .reduce((a, b) => this.#normalize(a.flatMap((x) => b.map((y) => join(x, y)))), [join(single, [])]);
  }

  /** Sorts the clauses and drops repeats, so that equal formulas become one state. */
  #normalize(formula: Formula): Formula {
    if (formula.length < 2) return formula;
    this.budget.spend(4 * formula.length, this.path);
    const clauses = new Map(formula.map((clause) => [clause.join(), clause]));
    return clauses.has("") ? TRUE : [...clauses.keys()].sort().map((key) => clauses.get(key) as number[]);
  }
}

/** The DFA of the texts that meet `condition`. */
export function toAutomaton(condition: Condition, budget: Budget, path: string): State {
  const derivatives = new Derivatives(budget, path);
  const machine = {
    start: derivatives.expand(condition, true),
    key: (formula: Formula) => `${formula.length}:${formula.join("|")}`,
    accepts: (formula: Formula) => formula.some((clause) => clause.every((lit) => lit % 2 === 1)),
    transitions: (formula: Formula) => derivatives.transitions(formula),
  };
  return buildAutomaton(machine, budget, path);
}
