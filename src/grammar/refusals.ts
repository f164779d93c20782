// The ways in which a schema is refused, and the budget that keeps a refusal quick.
import { badRequest, type PlateauError } from "../protocol/errors.js";
import { type Effort, TooHeavy } from "../system/side-thread.js";

/** `path` names the keyword at fault, from the top of the request's body. */
export function invalid(path: string, problem: string): PlateauError {
  return badRequest("invalid_schema", `${path} ${problem}`, path);
}

export function unsupported(path: string, reason = ""): PlateauError {
  return badRequest("unsupported_schema", `${path} cannot be enforced${reason || ". Leave it out."}`, path);
}

export function tooLarge(path: string, problem: string): PlateauError {
  return badRequest("schema_too_large", `${path} ${problem}`, path);
}

/** A plain schema takes under 2,000 steps, and twenty small tools under 30,000. A million take up to a second. */
const STEPS: Record<Effort, number> = { light: 30_000, full: 2_000_000 };

/** A short schema can mean an enormous grammar. */
export class Budget {
  #left: number;

  constructor(private readonly effort: Effort = "full") {
    this.#left = STEPS[effort];
  }

  /** A step is about one iteration of a short loop that allocates. */
  spend(steps: number, path: string): void {
    this.#left -= steps;
    if (this.#left >= 0) return;
    if (this.effort === "light") throw new TooHeavy();
    throw tooLarge(path, "takes too much work to compile. Use fewer alternatives or simpler patterns.");
  }
}
