// Building blocks for commands: flags that are also variables, and parsers for their values.
import { type Command, InvalidArgumentError, Option } from "commander";
import { messageOf } from "../protocol/errors.js";
import { parseBytes, parseMilliseconds } from "../protocol/units.js";

type Parser<T> = (text: string) => T;

function parseArgument<T>(parse: Parser<T>, text: string): T {
  try {
    return parse(text);
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

/** A flag with no variable, for one whose name means something else to another command. */
export function plainFlag<T = string>(flags: string, description: string, parse?: Parser<T>): Option {
  const option = new Option(flags, description);
  return parse ? option.argParser((text: string) => parseArgument(parse, text)) : option;
}

/** A flag that its variable sets too: `--max-memory` is `PLATEAU_MAX_MEMORY`. */
export function flag<T = string>(flags: string, description: string, parse?: Parser<T>): Option {
  const option = plainFlag(flags, description, parse);
  return option.env(`PLATEAU_${option.name().toUpperCase().replaceAll("-", "_")}`);
}

/** A flag that may be given many times. Commas separate values too, which is how a variable gives several. */
export function repeatedFlag<T>(flags: string, description: string, parse: Parser<T>): Option {
  return flag(flags, description).argParser((text: string, earlier: T[] | undefined) => [
    ...(earlier ?? []),
    ...text.split(",").map((item) => parseArgument(parse, item.trim())),
  ]);
}

export function addFlags(command: Command, heading: string, options: Option[]): Command {
  for (const option of options) command.addOption(option.helpGroup(heading));
  return command;
}

export function integer(least: number, most = Number.MAX_SAFE_INTEGER): Parser<number> {
  return (text) => {
    const value = /^-?\d+$/.test(text) ? Number(text) : Number.NaN;
    if (value >= least && value <= most) return value;
    const range = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
    throw new Error(`It must be a whole number ${range}.`);
  };
}

export function decimal(text: string): number {
  const value = text.trim() === "" ? Number.NaN : Number(text);
  if (!Number.isFinite(value)) throw new Error("It must be a number.");
  return value;
}

export const size: Parser<number> = parseBytes;
export const milliseconds: Parser<number> = parseMilliseconds;
