// A template for HTML in which every value is text, unless it is markup already.

/** Every report starts so, which tells it from a user's own page. */
export const REPORT_START =
  '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="plateau batch">';

export class Markup {
  constructor(readonly source: string) {}
}

type Part = Markup | string | false | undefined | Part[];

function sourceOf(part: Part): string {
  if (part instanceof Markup) return part.source;
  if (Array.isArray(part)) return part.map(sourceOf).join("");
  return (part || "").replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(template: TemplateStringsArray, ...parts: Part[]): Markup {
  return new Markup(String.raw({ raw: template }, ...parts.map(sourceOf)));
}
