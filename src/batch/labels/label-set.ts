// The answers that one question allows, as a table's column has them and as people type them.
import type { Question } from "../../protocol/questions.js";
import type { CellType } from "../table/cell.js";

const BOOLEAN_SPELLINGS = [
  ["true", "yes", "y", "1"],
  ["false", "no", "n", "0"],
];

/** Texts that differ only in case, spaces or Unicode normal form become equal. Signs stay, since -1 is not 1. */
export function foldText(text: string): string {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s\u200b]+/g, "");
}

/** For each answer: what the output has, and then any other spellings. */
function spellingsOf(question: Question): string[][] {
  if (question.type === "noul") return BOOLEAN_SPELLINGS;
  if (question.type === "choice") return Object.keys(question.criteria).map((label) => [label]);
  const texts = question.criteria.map((level) => (typeof level === "string" ? level : JSON.stringify(level)));
  // Levels such as 1 to 5 keep their own numbers. Counting them from 0 would put the column one off its gold.
  const areNumbers = texts.every((text) => /^(0|-?[1-9]\d{0,8})$/.test(text));
  return texts.map((text, level) => (areNumbers ? [text] : [String(level), text]));
}

const CELL_TYPES = { choice: "text", score: "integer", noul: "boolean" } as const;

export class LabelSet {
  readonly labels: string[];
  readonly cellType: CellType;
  /** Null for a folded spelling that two labels share. */
  readonly #byFolded = new Map<string, number | null>();

  constructor(
    readonly name: string,
    readonly question: Question,
  ) {
    const spellings = spellingsOf(question);
    this.labels = spellings.map(([label = ""]) => label);
    this.cellType = CELL_TYPES[question.type];
    for (const [index, texts] of spellings.entries())
      for (const folded of new Set(texts.map(foldText)))
        this.#byFolded.set(folded, this.#byFolded.has(folded) ? null : index);
  }

  /** The index of the label that a person means by this text. */
  find(text: string): number | undefined {
    const exact = this.labels.indexOf(text.trim());
    if (exact >= 0) return exact;
    const folded = foldText(text);
    // pandas writes 1 as 1.0 in a column that has empty cells.
    return (
      this.#byFolded.get(folded) ?? this.#byFolded.get(folded.replace(/^(-?\d+)\.0$/, "$1")) ?? undefined
    );
  }

  /** A label as the `answer` of an example in a request. */
  answerOf(index: number): string | number | boolean {
    const label = this.labels[index] ?? "";
    return { choice: label, score: index, noul: label === "true" }[this.question.type];
  }
}
