// The manual's pages, and the code blocks in them.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "../..");

const inDocs = readdirSync(join(ROOT, "docs")).filter((name) => name.endsWith(".md"));
export const PAGES = ["README.md", ...inDocs.map((name) => `docs/${name}`)];
/** The rest are for those who work on Plateau, and their commands build, test and measure it. */
export const USERS_PAGES = PAGES.filter(
  (page) => !/\/(architecture|engine|contributing|performance)\.md$/.test(page),
);

const FENCED = /^( *)```(\w*)\n(.*?)^\1```$/gms;

/** `page` is a path from the repository's root. */
export const textOf = (page) => readFileSync(join(ROOT, page), "utf8");
export const proseOf = (page) => textOf(page).replace(FENCED, "");

/**
 * A page's code blocks, in order. `notRun` and `fails` are the reasons in the marks before a block, and `file` is
 * the name in a "Save this as `NAME`" of the paragraph before it.
 */
export function blocksOf(page, text = textOf(page)) {
  let end = 0;
  return [...text.matchAll(FENCED)].map(({ 0: whole, 1: indent, 2: language, 3: code, index }) => {
    const before = text.slice(end, index);
    end = index + whole.length;
    const mark = (name) => new RegExp(`<!-- ${name}\\b:?([^>]*)-->\\s*$`).exec(before)?.[1].trim();
    const paragraph = before
      .replace(/<!--[^>]*-->/g, "")
      .trimEnd()
      .split("\n\n")
      .at(-1);
    return {
      place: `${page}:${text.slice(0, index).split("\n").length}`,
      language,
      isIndented: indent !== "",
      code: code.replace(new RegExp(`^${indent}`, "gm"), ""),
      notRun: mark("not run"),
      fails: mark("fails"),
      file: /\bsave\s[^`]*\sas\s`([^`]+)`/i.exec(paragraph)?.[1],
    };
  });
}

/** The code of a page's first block in a language that has `part` in it. */
export function exampleOf(page, language, part = "") {
  const block = blocksOf(page).find((each) => each.language === language && each.code.includes(part));
  if (!block) throw new Error(`${page} has no ${language} block with "${part}".`);
  return block.code;
}
