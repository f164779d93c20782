// Files as people save them give the rows of a clean file, or a message that names the cause.
import { open } from "node:fs/promises";
import { gzipSync } from "node:zlib";
import { stringify } from "csv-stringify/sync";
import fc from "fast-check";
import iconv from "iconv-lite";
import { describe, expect, test } from "vitest";
import { openInput } from "../../dist/batch/input/input.js";
import { TextFile } from "../../dist/batch/input/text-file.js";
import { guard } from "../../dist/batch/table/formula-guard.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { chatRow, jsonl, workspace } from "./command.js";

async function openText(path, encoding) {
  const file = await open(path);
  return TextFile.of(file, encoding).catch((error) => file.close().then(() => Promise.reject(error)));
}

/** Each row's prompt, or its fault after its line number. */
async function read(content, prompt, { encoding, limits, space = workspace() } = {}) {
  const file = await openText(space.write("in", content), encoding);
  try {
    const input = await openInput(file, { prompt, defaults: {} }, { ...DEFAULT_LIMITS, ...limits });
    const rows = [];
    for await (const { line, fault, body } of input.entries) {
      rows.push(fault ? `${line}: ${fault.code}` : body.messages[0].content);
    }
    return rows;
  } finally {
    await file[Symbol.asyncDispose]();
  }
}

const SAVED_AS = {
  clean: (text) => text,
  "a byte-order mark": (text) => `\ufeff${text}`,
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "CR alone": (text) => text.replaceAll("\n", "\r"),
  "UTF-16": (text) => iconv.encode(text, "utf-16le", { addBOM: true }),
  "big-endian UTF-16": (text) => iconv.encode(text, "utf-16be", { addBOM: true }),
  "blank lines": (text) => `\n \n${text.replace("\n", "\n\n")}\n\n`,
  "no last newline": (text) => text.trimEnd(),
  "a code fence": (text) => `\`\`\`text\n${text}\`\`\`\n`,
};

const TEXTS = ["Crème brûlée, 5 €", 'She said "no";\nthen left', "{{id}} $& stays"];
const PROMPT = "{{id}}: {{review text}}";
const PROMPTS = TEXTS.map((text, index) => `${index}: ${text}`);
const table = (header, options) => stringify([header, ...TEXTS.entries()], options);
const CSV = table(["id", "review text"]);
const LINES = PROMPTS.map((prompt, index) => chatRow(`r${index}`, prompt));
const RECORDS = TEXTS.map((text, id) => ({ id, "review text": text }));

const FORMS = {
  "OpenAI's lines": [jsonl(LINES), undefined],
  "JSONL records": [jsonl(RECORDS), PROMPT],
  "a JSON array": [`${JSON.stringify(RECORDS, null, 2)}\n`, PROMPT],
  "a JSON array of OpenAI's lines": [`${JSON.stringify(LINES)}\n`, undefined],
  CSV: [CSV, PROMPT],
};

describe.each(Object.entries(FORMS))("%s", (_, [text, prompt]) => {
  test.each(Object.entries(SAVED_AS))("%s", async (_, save) => {
    expect(await read(save(text), prompt)).toEqual(PROMPTS);
  });

  test.each(["windows-1252", "utf-16le"])(
    "%s with no mark is refused, and read once it is named",
    async (encoding) => {
      const bytes = iconv.encode(text, encoding);
      await expect(read(bytes, prompt)).rejects.toThrow(`--encoding ${encoding}`);
      expect(await read(bytes, prompt, { encoding })).toEqual(PROMPTS);
    },
  );
});

test.each(
  Object.entries({
    semicolons: table(["id", "review text"], { delimiter: ";" }),
    tabs: table(["id", "review text"], { delimiter: "\t" }),
    "a title": `Reviews, by id\nExported today,\n\n${CSV}`,
    "Excel's sep line": `sep=;\n${table(["id", "review text"], { delimiter: ";" })}`,
    "another case": table(["ID", " Review_Text "]),
    "every cell quoted": table(["id", "review text"], { quoted: true }),
    "its header again": `${CSV}id,review text\n,\n`,
  }),
)("a table with %s", async (_, text) => {
  expect(await read(text, PROMPT)).toEqual(PROMPTS);
});

test("in a table of one column, a comma is only a comma", async () => {
  expect(await read("text\nGood, but late; 3/5\n", "{{text}}")).toEqual(["Good, but late; 3/5"]);
});

test("a TSV whose first column holds JSON is a table, and JSONL under a title is not", async () => {
  const tsv = 'event\ttext\n{"id": 1, "tags": {}}\t\n{"id": 2}\tLate\n';
  expect(await read(tsv, "{{event}}: {{text}}")).toEqual(['{"id": 1, "tags": {}}: ', '{"id": 2}: Late']);
  expect(await read('Events\n{"text": "a"}\t\n', "{{text}}")).toEqual(["1: invalid_json_line", "a"]);
});

test("a column of JSON arrays is a table, also under a name that looks like a comment", async () => {
  expect(await read('tags\n[{"a": 1}]\n', "{{tags}}")).toEqual(['[{"a": 1}]']);
  expect(await read('# tags\ttext\n[{"a": 1}]\tLate\n', "{{text}}")).toEqual(["Late"]);
});

test("a header that is longer than a block of the file is read whole, up to its limit", async () => {
  const survey = (questions) => {
    const names = Array.from({ length: questions }, (_, at) => `Question ${at}, ${"x".repeat(300)}`);
    return stringify([
      [...names, "text"],
      [...names.map(() => 1), "last"],
    ]);
  };
  expect(await read(survey(400), "{{text}}")).toEqual(["last"]);
  await expect(read(survey(4000), "{{text}}")).rejects.toThrow("Line 1 is over 1,048,576 characters");
});

test("Unicode's separators end no line", async () => {
  const text = "a\u2028b\u2029c\u0085d";
  expect(await read(jsonl([chatRow("a", text)]))).toEqual([text]);
  expect(await read(`id,text\n1,${text}\n`, "{{text}}")).toEqual([text]);
});

test("a zero-width no-break space inside a text is kept", async () => {
  const records = [{ text: "\ufeffa\ufeffb" }];
  for (const text of [JSON.stringify(records), '[{"text": "\\ufeffa\\ufeffb"}]', jsonl(records)])
    expect(await read(text, "{{text}}")).toEqual([records[0].text]);
});

test("a long number keeps its digits", async () => {
  expect(await read('{"id": 12345678901234567891}\n', "{{id}}")).toEqual(["12345678901234567891"]);
});

const RUSSIAN = iconv.encode("id,text\n1,Очень хорошо\n", "windows-1251");

async function opened(content, encoding) {
  const file = await openText(workspace().write("in", content), encoding);
  await file[Symbol.asyncDispose]();
  return file;
}

test.each([
  ["windows-1251", "Очень хорошо"],
  ["windows-1250", "Příliš žluťoučký kůň"],
  ["windows-1250", "šťáva"],
  ["windows-1254", "Çok güzel, teşekkürler"],
  ["windows-1252", "It’s 5 €"],
  ["macintosh", "Colis abîmé"],
  ["cp850", "Größe"],
  ["shift_jis", "とても良い"],
  ["cp949", "똠방각하"],
])("%s, such as %s, is refused by its line, and read once it is named", async (encoding, text) => {
  const bytes = iconv.encode(`id;text\r\n1;ok\r\n2;${text}\r\n`, encoding);
  await expect(opened(bytes)).rejects.toThrow(/^Line 3 is not UTF-8.*"CSV UTF-8".*--encoding windows-1252/);
  expect(await read(bytes, "{{text}}", { encoding })).toEqual(["ok", text]);
  // A progress file holds this name.
  expect((await opened(bytes, encoding)).encoding).toBe(encoding);
});

test.each([
  ["a UTF-8 file that is cut inside a character", Buffer.from("text\né\né").subarray(0, -1), undefined, 3],
  ["UTF-16 with half of a pair", Buffer.from("\ufefftext\n\ud83d!\nok", "utf16le"), undefined, 2],
  ["a file that is not in the named code page", Buffer.from("text\n\xe9\n\x81", "latin1"), "windows-1252", 3],
  ["a file that is not the named UTF-8", Buffer.from("text\n\xe9\n", "latin1"), "UTF8", 2],
])("%s is refused by its line", async (_, bytes, encoding, line) => {
  await expect(opened(bytes, encoding)).rejects.toThrow(new RegExp(`^Line ${line} is not`));
});

test("one bad byte is found on its line, however late it comes and whatever ends a line", async () => {
  const space = workspace();
  const lineEnd = fc.constantFrom("\n", "\r\n", "\r");
  const property = fc.asyncProperty(lineEnd, fc.nat(8), fc.nat(3), async (end, short, more) => {
    // U+FFFD is sound text when the file spells it in UTF-8.
    const lines = ["\ufffd", "x".repeat(65_532 - short), ...Array(more).fill("é"), ""];
    const bytes = Buffer.concat([Buffer.from(lines.join(end)), Buffer.from(`caf\xe9${end}ok`, "latin1")]);
    await expect(openText(space.write("in", bytes))).rejects.toThrow(`Line ${lines.length} is not UTF-8`);
  });
  await fc.assert(property, { seed: 9, numRuns: 40, examples: [["\r\n", 2, 1]] });
});

test("any JSON array gives the rows of its items as JSONL, across blocks", async () => {
  const space = workspace();
  const value = fc.oneof(fc.string({ unit: "binary" }), fc.jsonValue({ maxDepth: 2 }), fc.constant('],"\\'));
  const records = fc.array(fc.record({ id: fc.nat(), text: value.filter((text) => text !== null) }));
  const property = fc.asyncProperty(records, fc.nat(2), fc.nat(200), async (some, indent, short) => {
    const all = [{ id: 0, text: "é".repeat(32_768 - short) }, ...some];
    const asArray = await read(JSON.stringify(all, null, indent), "{{id}} {{text}}", { space });
    expect(asArray).toEqual(await read(jsonl(all), "{{id}} {{text}}", { space }));
  });
  await fc.assert(property, { seed: 5, numRuns: 40 });
});

test("in a JSON array, a bad item fails alone, an empty one is skipped, and digits are kept", async () => {
  const text =
    '[{"text": 12345678901234567891}, 7, {"text": null}, {"text" "a"}, {"id": 5}, {"text": "last"}]';
  expect(await read(text, "{{text}}")).toEqual([
    "12345678901234567891",
    ...["2: invalid_json_line", "4: invalid_json_line", "5: missing_field"],
    "last",
  ]);
});

test("null is an empty cell in a JSON array, and a missing value in JSONL", async () => {
  const records = [{ id: 1, text: null }];
  expect(await read(JSON.stringify(records), "{{id}}:{{text}}")).toEqual(["1:"]);
  expect(await read(jsonl(records), "{{id}}:{{text}}")).toEqual(["1: missing_field"]);
});

// A progress file holds these names, so they must not change.
test.each(["utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be"])(
  "%s is known by its byte-order mark, whatever --encoding says",
  async (encoding) => {
    const bytes = iconv.encode(CSV, encoding, { addBOM: true });
    for (const named of [undefined, "shift_jis"]) {
      expect(await opened(bytes, named)).toMatchObject({
        encoding,
        hasByteOrderMark: true,
      });
      expect(await read(bytes, PROMPT, { encoding: named })).toEqual(PROMPTS);
    }
  },
);

test("Western text is read alike in UTF-8 and Windows-1252, however short and however late it comes", async () => {
  const space = workspace();
  const texts = [
    "5 €",
    "Clé",
    "å ha",
    "Þór",
    "„Gruß“",
    "It’s fine…",
    "BMW Größe",
    "é <meta charset=utf-8>",
    "ñ",
  ];
  for (const before of [[], ["x".repeat(300_000)]]) {
    for (const rows of texts.map((text) => [...before, text])) {
      for (const encoding of ["utf-8", "windows-1252"]) {
        const bytes = iconv.encode(`text\n${rows.join("\n")}\n`, encoding);
        expect(await read(bytes, "{{text}}", { space, encoding })).toEqual(rows);
      }
    }
  }
});

test.each([
  ["two columns of one name", "Text,TEXT\na,b\n", /Columns 1 and 2 could both be "text"/],
  ["an open quote", 'id,text\n1,ok\n2,"open\n3,lost\n', /quote on line 3 is never closed/],
  ["two open quotes", 'id,text\n1,"open\n2,lost\n3,"open\n', /quote on line 2 is never closed/],
  ["no such column", "id,review\n1,a\n", /\{\{text\}\}.*"id", "review"/],
  ["no such key", '{"review": "a"}\n', /\{\{text\}\}.*"review"/],
  ["a JSON array that is cut short", '[{"text": "a"},\n{"text": "b', /array is broken at its row 2/],
  ["a JSON array with a bare word", '[{"text": "a"},\n{"text": b}]', /array is broken at its row 2/],
  ["NaN in a JSON array", '[{"text": NaN}]', /no NaN/],
  ["a title above a JSON array", 'Reviews\n[\n{\n"text": "a"\n}\n]', /Line 1 is not valid JSON/],
  ["a comment above a JSON array", '// Reviews\n[{"text": "a"}]', /comment above its JSON array/],
  [
    "comments above a JSON array's lines",
    '# a\r\n/* b\r\n*/\r\n[\r\n{"text": 1},\r\n{}\r\n]',
    /comment above/,
  ],
  ["text after a JSON array", '[{"text": "a"}] 7', /7 is outside the array/],
  ["indented JSON", '{\n  "text": "a"\n}\n', /spread over several lines/],
  ["gzip", gzipSync("id,text\n"), /gzip/],
  ["a workbook", "PK\x03\x04", /Excel/],
  ["nothing", "", /no rows/],
])("a file with %s is refused by its cause", async (_, content, cause) => {
  await expect(read(content, "{{text}}")).rejects.toThrow(cause);
});

test("records with no prompt are refused, and a named encoding is used", async () => {
  for (const text of [CSV, '{"text": "a"}\n']) await expect(read(text)).rejects.toThrow(/--prompt/);
  expect(await read(RUSSIAN, "{{text}}", { encoding: "windows-1251" })).toEqual(["Очень хорошо"]);
});

test("a bad row fails alone, under its own line number", async () => {
  const limits = { maxRequestBytes: 200 };
  const csv = `id,text\n1,"é\né"\n2\n3,a,b\n4,${"x".repeat(200)}\n6,last\n`;
  expect(await read(csv, "{{text}}", { limits })).toEqual([
    "é\né",
    ...["4: missing_field", "5: too_many_cells", "6: row_too_large"],
    "last",
  ]);
  const rows = [
    chatRow("a", "x".repeat(200_000)),
    [],
    { ...chatRow("b", "b"), method: "GET" },
    chatRow(1, "c"),
  ];
  expect(await read(`\n${jsonl([...rows, chatRow("d", "last")])}`, undefined, { limits })).toEqual([
    ...["2: row_too_large", "3: invalid_json_line", "4: invalid_value", "5: invalid_value"],
    "last",
  ]);
});

test("any cells come back as written, in any dialect and across blocks", async () => {
  const space = workspace();
  const unit = fc.oneof(fc.constantFrom(...'",;\t\n |'), fc.constantFrom(..."aé中🙂\u2028"));
  const cells = fc.array(fc.string({ unit, maxLength: 12 }), { minLength: 1, maxLength: 8 });
  const dialect = [fc.constantFrom(...",;\t"), fc.constantFrom("utf-8", "utf-16le"), fc.nat(60)];
  const property = fc.asyncProperty(cells, ...dialect, async (some, delimiter, encoding, short) => {
    const texts = ["x".repeat((encoding === "utf-8" ? 65_536 : 32_768) - short), ...some];
    const text = stringify([["id", "text"], ...texts.entries()], { delimiter, bom: true });
    expect(await read(Buffer.from(text, encoding), "{{text}}", { space })).toEqual(texts);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test("any bytes give rows or a refusal, and never a crash", async () => {
  const space = workspace();
  const piece = fc.constantFrom(...'{}[]":,;\n\r\0\xff\xfe\xc3 1', "text", '{"text":', "text\n");
  const property = fc.asyncProperty(
    fc.array(piece, { maxLength: 30 }),
    fc.boolean(),
    async (pieces, prompted) => {
      const bytes = Buffer.from(pieces.join(""), "latin1");
      const found = await read(bytes, prompted ? "{{text}}" : undefined, { space }).catch((error) => error);
      if (!Array.isArray(found)) expect(found.code, found.stack).toBe("unreadable_file");
    },
  );
  await fc.assert(property, { seed: 2, numRuns: 500 });
});

test("a cell that a spreadsheet would run is written as text, and a number is not", () => {
  for (const cell of ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "＝1"])
    expect(guard(cell)).toBe(`'${cell}`);
  for (const cell of ["-4", "+1.5", "-1,5%", "a=b", ""]) expect(guard(cell)).toBe(cell);
});
