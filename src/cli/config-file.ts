// `--config FILE`: flags in YAML. The top level is for every command, and a key that names a command holds that command's own.
import type { EventEmitter } from "node:events";
import { readFile } from "node:fs/promises";
import type { Command, Option } from "commander";
import { parseDocument } from "yaml";
import { messageOf } from "../protocol/errors.js";
import { isRecord, quote } from "../protocol/request-check.js";
import { decodeUnicode } from "../system/encoding.js";

type Settings = Record<string, unknown>;

/** The other commands whose flags a command takes too, where it has them. A fleet's file thus also serves, plans and pulls. */
const ALSO_READS: Record<string, string[]> = {
  serve: ["api", "worker"],
  plan: ["api", "worker"],
  pull: ["worker"],
};

/** Every value but null stays text, for its flag's own parser. YAML's own message would show the line, which may hold a secret. */
async function read(path: string): Promise<Settings> {
  // The parser does not end a line at a lone CR, so a first comment would take in the whole file.
  const text = decodeUnicode(await readFile(path)).replace(/\r\n?/g, "\n");
  const document = parseDocument(text, {
    schema: "failsafe",
    customTags: ["null"],
    prettyErrors: false,
    logLevel: "error",
  });
  // An unknown tag is only a warning, and `api-key: !env KEY` would make "KEY" the key.
  const [fault] = [...document.errors, ...document.warnings];
  if (fault)
    throw new Error(`line ${text.slice(0, fault.pos[0]).split("\n").length} is not YAML: ${fault.message}`);
  const settings = document.toJS() ?? {};
  if (isRecord(settings)) return settings;
  throw new Error('it must hold flags, one on each line, such as "port: 8080"');
}

function sectionOf(file: Settings, name: string): Settings {
  const section = file[name] ?? {};
  if (isRecord(section)) return section;
  throw new Error(`${name} must hold the flags of plateau ${name}, indented below it`);
}

function settingsOf(file: Settings, command: Command, name: string, commands: string[]): Settings {
  const topLevel = Object.entries(file).filter(([key]) => !commands.includes(key));
  // `plateau serve` has every flag of its parts, so a key that it lacks is a mistake, and is reported.
  const borrowed = (ALSO_READS[name] ?? [])
    .flatMap((other) => Object.entries(sectionOf(file, other)))
    .filter(([key]) => name === "serve" || command.options.some((option) => option.name() === key));
  return { ...Object.fromEntries([...topLevel, ...borrowed]), ...sectionOf(file, name) };
}

/** A flag repeats if its parser takes the earlier values too. */
const repeats = ({ parseArg, argChoices }: Option) => parseArg?.length === 2 && !argChoices;

/** The argument of each use of the flag. A switch has none. */
function usesOf(option: Option, value: unknown): (string | undefined)[] {
  const name = option.name();
  if (!option.required && !option.optional) {
    if (!/^(true|false)$/i.test(String(value))) throw new Error(`${name} must be true or false`);
    return String(value).toLowerCase() === "true" ? [undefined] : [];
  }
  if (Array.isArray(value) && !repeats(option))
    throw new Error(`${name} takes one value, written as on the command line`);
  const values: unknown[] = Array.isArray(value) ? value : [value];
  if (values.includes("") || values.includes(null)) throw new Error(`${name} has no value`);
  if (values.every((each) => typeof each === "string")) return values;
  throw new Error(`${name} must be text. Put a value in quotes if it starts with { or holds a colon`);
}

function isGiven(command: Command, option: Option): boolean {
  const isVariable = option.envVar !== undefined && option.envVar in process.env;
  return isVariable || command.getOptionValueSource(option.attributeName()) === "cli";
}

function apply(settings: Settings, command: Command, name: string): void {
  for (const [key, value] of Object.entries(settings)) {
    const option = command.options.find((each) => each.name() === key);
    // `plateau jobs` has several commands, and a filter of `list` means nothing to `show`.
    const siblings = command.name() === name ? [] : (command.parent?.commands ?? []);
    if (!option && !siblings.some(({ options }) => options.some((each) => each.name() === key))) {
      const fix = "If it is another command's, put it under that command's name";
      throw new Error(`${quote(key)} is not a flag of plateau ${name}. ${fix}`);
    }
    if (!option || isGiven(command, option)) continue;
    // This event is how commander itself passes on a flag that it has read.
    for (const argument of usesOf(option, value))
      (command as Command & EventEmitter).emit(`option:${key}`, argument);
  }
}

/** Gives a function that sets the flags which the command line and the variables have left unset. */
export async function loadConfig(path: string, name: string, commands: string[]) {
  const fail = (error: unknown): never => {
    throw new Error(`--config ${path}: ${messageOf(error)}.`);
  };
  const file = await read(path).catch(fail);
  return (command: Command) => {
    try {
      apply(settingsOf(file, command, name, commands), command, name);
    } catch (error) {
      fail(error);
    }
  };
}
