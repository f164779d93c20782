// How a model writes tool calls. call-probes.ts learns it from the chat template.
import type { TokenId } from "../addon/wire.js";
import type { Notation } from "../grammar/notation.js";
import type { Symbols, SymbolTerms } from "./symbols.js";

/** Each argument is `beforeKey`, its key, `beforeText` and a bare string or `beforeJson` and JSON, `afterValue`. */
export interface Tags {
  beforeKey: string;
  beforeText: string;
  beforeJson: string;
  afterValue: string;
  /** What a string may be wrapped in, so that it can hold `afterValue`. MiniCPM5 has XML's CDATA. */
  verbatim: { open: string; close: string } | null;
}

/** A reply's calls are `opening`, calls with `between` between them, and `closing`. All markup is in symbols. */
export interface CallFormat {
  symbols: Symbols;
  opening: string;
  /** The start of `opening` that commits the model to a call. */
  trigger: string;
  /** Calls are bare JSON, so they can only be told from text at the start of a reply. */
  bare: boolean;
  /** A call is its name, this, and its arguments. */
  afterName: string;
  /** Null if the template takes one call at a time. */
  between: string | null;
  closing: string;
  /** The arguments are one object, or Python's `a=1, b=2`, or each in its own tags. */
  style: "object" | "keywords" | Tags;
  notation: Notation;
  /** The template writes the ids of calls, and Mistral's take only nine letters and digits. */
  writesIds: boolean;
}

/** As much of a format as its grammar needs. */
export type CallMarkup = Omit<CallFormat, "symbols"> & {
  symbols: SymbolTerms;
  /** A control token that a bare call may start with. */
  lead: TokenId | null;
};

export const NAME_SYMBOL = /[\w.-]/;
