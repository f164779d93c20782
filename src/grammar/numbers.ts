// JSON numbers within bounds and on a step, as a DFA over their digits (the construction of "digit DP").
// A state holds how the digits so far compare with each bound, and their remainder. No number is ever rounded.
import { automatonTerm, buildAutomaton, type Machine } from "./automaton.js";
import { inUtf8 } from "./char-encoding.js";
import { type CharSet, range } from "./char-set.js";
import type { Budget } from "./refusals.js";
import { byte, call, choice, NEVER, optional, repeat, sequence, type Term, text } from "./term.js";

/** An integer over 2^53 is a bigint. */
export type Numeric = number | bigint;

export const isBounded = (value: Numeric) => typeof value === "bigint" || Number.isFinite(value);

/** The bounds are inclusive, and infinite where there is none. A number is a multiple of all `steps`. */
export interface NumberLimits {
  min: Numeric;
  max: Numeric;
  steps: Numeric[];
}

// Limits, so that a model which repeats a digit has to stop. They hold any 64-bit integer, and a double's precision.
const WHOLE_DIGITS = 20;
const FRACTION_DIGITS = 17;

const DIGIT = byte(0x30, 0x39);
const ANY_NUMBER = call(() =>
  sequence(
    optional(text("-")),
    choice([text("0"), sequence(byte(0x31, 0x39), repeat(DIGIT, 0, WHOLE_DIGITS - 1))]),
    optional(sequence(text("."), repeat(DIGIT, 1, FRACTION_DIGITS))),
    optional(
      sequence(choice([text("e"), text("E")]), optional(choice([text("+"), text("-")])), repeat(DIGIT, 1, 2)),
    ),
  ),
);

/** The next double above. An exclusive bound needs it, since a decimal that is just above may parse as equal. */
export function justAbove(value: Numeric): Numeric {
  if (typeof value === "bigint") return value + 1n;
  if (!Number.isFinite(value)) return value;
  const double = Float64Array.of(value + 0);
  const bits = new BigInt64Array(double.buffer);
  bits[0] = (bits[0] as bigint) + (value < 0 ? -1n : 1n);
  return double[0] as number;
}

/** The value as it is written: `digits` times ten to the `exponent`. */
function decimal(value: Numeric): { digits: bigint; exponent: number } {
  if (typeof value === "bigint") return { digits: value, exponent: 0 };
  const [mantissa = "", power] = value.toExponential().split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  return { digits: BigInt(whole + fraction), exponent: Number(power) - fraction.length };
}

const placesIn = (value: Numeric) => Math.max(0, -decimal(value).exponent);

/** The value in units of the last of `places`, rounded up. */
function unitsAbove(value: Numeric, places: number): bigint {
  const { digits, exponent } = decimal(value);
  const scale = 10n ** BigInt(Math.abs(exponent + places));
  if (exponent + places >= 0) return digits * scale;
  return digits / scale + (digits % scale > 0n ? 1n : 0n);
}

export function isMultiple(value: Numeric, step: Numeric): boolean {
  const places = Math.max(placesIn(value), placesIn(step));
  return unitsAbove(value, places) % unitsAbove(step, places) === 0n;
}

/** Euclid's algorithm. */
const gcd = (a: bigint, b: bigint): bigint => (b === 0n ? a : gcd(b, a % b));
const lcm = (a: bigint, b: bigint) => (a / gcd(a, b)) * b;

interface Position {
  /** Digits so far in the whole part, or after the point. */
  digits: number;
  part: "whole" | "zero" | "fraction";
  /** How the digits so far compare with those of each bound: -1, 0 or 1. */
  toLow: number;
  toHigh: number;
  remainder: bigint;
}

/** Reads the numbers from `low` to `high`, which are not negative. All three are in units of the last decimal place. */
function magnitudes(low: bigint, high: bigint, step: bigint, places: number): Machine<Position> {
  const lowDigits = `${low}`.padStart(places + 1, "0");
  const highDigits = `${high}`.padStart(places + 1, "0");
  const lowWhole = lowDigits.length - places;
  const highWhole = highDigits.length - places;

  /** The comparisons become final only at the decimal point, since a longer whole part is larger whatever its digits. */
  const atPoint = (position: Position): Position | null => {
    const toLow = Math.sign(position.digits - lowWhole) || position.toLow;
    const toHigh = Math.sign(position.digits - highWhole) || position.toHigh;
    return toLow < 0 || toHigh > 0 ? null : { ...position, part: "fraction", digits: 0, toLow, toHigh };
  };

  const after = (position: Position, digit: number): Position => {
    const inFraction = position.part === "fraction";
    const compare = (bound: string, whole: number) =>
      Math.sign(digit - Number(bound[position.digits + (inFraction ? whole : 0)]));
    return {
      digits: position.digits + 1,
      part: !inFraction && position.digits === 0 && digit === 0 ? "zero" : position.part,
      toLow: !inFraction && position.digits >= lowWhole ? 1 : position.toLow || compare(lowDigits, lowWhole),
      toHigh: position.toHigh || compare(highDigits, highWhole),
      remainder: (position.remainder * 10n + BigInt(digit)) % step,
    };
  };

  return {
    start: { digits: 0, part: "whole", toLow: 0, toHigh: 0, remainder: 0n },
    key: (position) =>
      `${position.part} ${position.digits} ${position.toLow} ${position.toHigh} ${position.remainder}`,
    accepts(position) {
      const end = position.part === "fraction" ? position : atPoint(position);
      if (!end || position.digits === 0) return false;
      const unit = 10n ** BigInt(places - end.digits);
      return (end.toLow > 0 || low % unit === 0n) && (end.remainder * unit) % step === 0n;
    },
    *transitions(position): Iterable<[CharSet, Position]> {
      const point = position.part !== "fraction" && position.digits > 0 && places > 0 && atPoint(position);
      if (point) yield [range(0x2e), point];
      if (position.part === "zero" || position.digits === (position.part === "whole" ? highWhole : places))
        return;
      for (let digit = 0; digit < 10; digit++) {
        const next = after(position, digit);
        if (next.part !== "fraction" || (next.toLow >= 0 && next.toHigh <= 0))
          yield [range(0x30 + digit), next];
      }
    },
  };
}

/** Decimal places: enough for bounds as small as 1e-30. An exclusive bound of 0 arrives as MIN_VALUE, and adds none. */
function placesFor({ min, max, steps }: NumberLimits): number {
  if (steps.length > 0)
    return steps.some((step) => placesIn(step) === 0) ? 0 : Math.max(...steps.map(placesIn));
  const bounds = [min, max].filter((bound) => isBounded(bound) && Math.abs(Number(bound)) > Number.MIN_VALUE);
  return Math.max(FRACTION_DIGITS, ...bounds.map(placesIn));
}

export function numberTerm(limits: NumberLimits, budget: Budget, path: string): Term {
  const { min, max, steps } = limits;
  if (min > max || min === Number.POSITIVE_INFINITY || max === Number.NEGATIVE_INFINITY) return NEVER;
  if (steps.length === 0 && !isBounded(min) && !isBounded(max)) return ANY_NUMBER;

  const places = placesFor(limits);
  const finest = Math.max(places, ...steps.map(placesIn));
  const common = steps.map((step) => unitsAbove(step, finest)).reduce(lcm, 1n);
  const step = common / 10n ** BigInt(finest - places);

  const sameSign = (sign: string, from: Numeric, to: Numeric): Term => {
    const lowest = sign === "-" ? 1n : 0n;
    const above = from > 0 ? unitsAbove(from, places) : 0n;
    const low = above > lowest ? above : lowest;
    // A multiple must stay one when it is read into a double.
    const cap = step > 1n ? BigInt(Number.MAX_SAFE_INTEGER) : 10n ** BigInt(WHOLE_DIGITS + places) - 1n;
    let high = isBounded(to) ? -unitsAbove(-to, places) : cap + 10n * low;
    if (step > 1n && high > cap) high = cap;
    if (low > high) return NEVER;
    return sequence(
      text(sign),
      automatonTerm(buildAutomaton(magnitudes(low, high, step, places), budget, path), inUtf8),
    );
  };
  const term = choice([sameSign("", min, max), sameSign("-", -max, -min)]);
  return call(() => term);
}
