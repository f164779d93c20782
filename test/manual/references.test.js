// What the manual refers to exists: the files and headings that it links to, and the flags that it names.
import { existsSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { expect, test } from "vitest";
import { blocksOf, PAGES, proseOf, ROOT, USERS_PAGES } from "./pages.js";

const readmesIn = (folder) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((path) => /(^|\/)README\.md$/.test(path))
    .map((path) => join(folder, path));
const LINKING_PAGES = [...PAGES, "CHANGELOG.md", ...["bench", "infra", "native", "test"].flatMap(readmesIn)];

/** GitHub's rule for a heading's anchor. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );

test.each(LINKING_PAGES)("the links of %s resolve", (page) => {
  const prose = proseOf(page).replace(/`[^`\n]*`/g, "");
  const broken = [...prose.matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g)].filter(([, path, anchor]) => {
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
  expect(broken.map(([link]) => link.slice(2, -1))).toEqual([]);
});

const flagsOf = (command) => [
  ...command.options.map(({ long }) => long),
  ...command.commands.flatMap(flagsOf),
];

/** Each command's flags, with those that main.ts gives to all. */
const FLAGS = new Map();
for (const name of "serve api worker batch jobs batches plan check pull retire build-cuda".split(" ")) {
  const command = new Command(name);
  (await import(`../../dist/cli/${name}.js`)).define(command);
  FLAGS.set(name, [...flagsOf(command), "--config", "--help", "--version"]);
}
const EVERY_FLAG = [...FLAGS.values()].flat();

/**
 * A piece of code that starts with a flag names one of any command's. After `plateau COMMAND`, the flags are that
 * command's. Another program's flag is written after that program's name, and is left alone.
 */
function unknownFlagsIn(code) {
  const [, name, rest] = /\bplateau ([a-z-]+) ([^|#]*)/.exec(code) ?? [];
  const [text, known] = FLAGS.has(name) ? [rest, FLAGS.get(name)] : [/^--.*/.exec(code)?.[0], EVERY_FLAG];
  return (text?.match(/(?<![\w-])--[a-z][a-z0-9-]*(?![\w*-])/g) ?? []).filter(
    (flag) => !known.includes(flag),
  );
}

test.each(USERS_PAGES)("the flags that %s names exist", (page) => {
  const spans = [...proseOf(page).matchAll(/`([^`\n]+)`/g)].map(([, code]) => code);
  const commands = blocksOf(page)
    .filter(({ language }) => language === "sh")
    .flatMap(({ code }) => code.replaceAll("\\\n", "").split("\n"));
  expect([...spans, ...commands].flatMap(unknownFlagsIn)).toEqual([]);
});

test("a flag that no command has is noticed, and so is another command's", () => {
  const pieces = [
    "--max-memry 2GB",
    "plateau batch a.csv --port 1",
    "node --inspect",
    "plateau api --port 1",
  ];
  expect(pieces.flatMap(unknownFlagsIn)).toEqual(["--max-memry", "--port"]);
});
