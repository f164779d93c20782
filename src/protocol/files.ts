// Pictures and PDFs in a request: the parts that carry them, and the fields in those that hold a data: URL or a file's id.
import { type Static, Type } from "typebox";
import { badRequest, PlateauError } from "./errors.js";
import type { Limits } from "./limits.js";
import { quote } from "./request-check.js";
import { maybe, tagged } from "./schema.js";
import { formatBytes } from "./units.js";

/** In one request. Each page of a PDF or a TIFF counts. */
export const MOST_PICTURES = 500;

const detail = maybe(
  Type.Enum(["auto", "low", "high", "original"]),
  '"low" scales the picture down to 512 pixels a side. The others give the model as much as it takes.',
);

export const Source = Type.String({ description: "A data: URL, or the id of an uploaded file." });
const text = maybe(Type.String());
const fileFields = { file_data: text, file_id: text, filename: text };

export const CHAT_FILE_PARTS = [
  tagged("image_url", { image_url: Type.Union([Type.Object({ url: Source, detail }), Source]) }),
  tagged("file", { file: Type.Object(fileFields) }),
] as const;

export const RESPONSE_FILE_PARTS = [
  tagged("input_image", { image_url: text, file_id: text, detail }),
  tagged("input_file", { ...fileFields, file_url: text, detail }),
] as const;

export const FilePart = Type.Union([...CHAT_FILE_PARTS, ...RESPONSE_FILE_PARTS]);
export type FilePart = Static<typeof FilePart>;

const FILE_TYPES: unknown[] = FilePart.anyOf.map(({ properties }) => properties.type.const);

export const isFilePart = (part: { type?: unknown }): part is FilePart => FILE_TYPES.includes(part.type);

/** A field of a body that gives a file. */
export interface FileField {
  /** Its path in the body. */
  param: string;
  /** A data: URL, or a file's id. */
  source: string;
  isLowDetail: boolean;
  /** Changes the body. */
  replace(source: string): void;
}

export function fieldAt(holder: object, key: string | number, param: string): FileField {
  return {
    param,
    source: Reflect.get(holder, key),
    isLowDetail: Reflect.get(holder, "detail") === "low",
    replace: (source) => Reflect.set(holder, key, source),
  };
}

function oneOf(holder: object, keys: string[], path: string): FileField {
  const [key, other] = keys.filter((each) => Reflect.get(holder, each) != null);
  if (key && !other) return fieldAt(holder, key, `${path}.${key}`);
  throw badRequest("invalid_value", `${path} must have either ${keys[0]} or ${keys[1]}.`, path);
}

/** `path` is the part's own. Throws a 400 for a part that gives no file, or two. */
export function fieldOfPart(part: FilePart, path = ""): FileField {
  if (part.type === "file") return oneOf(part.file, ["file_data", "file_id"], `${path}.file`);
  if (part.type === "input_file") return oneOf(part, ["file_data", "file_id", "file_url"], path);
  if (part.type === "input_image") return oneOf(part, ["image_url", "file_id"], path);
  return typeof part.image_url === "string"
    ? fieldAt(part, "image_url", `${path}.image_url`)
    : fieldAt(part.image_url, "url", `${path}.image_url.url`);
}

/** Of a message's or a tool result's content, whose path is `path`. */
export function fieldsOfContent(content: string | { type: string }[] | null | undefined, path: string) {
  if (!Array.isArray(content)) return [];
  return content.flatMap((part, at) => (isFilePart(part) ? fieldOfPart(part, `${path}[${at}]`) : []));
}

const DATA_URL_HEAD = /^data:[^,]{0,256};base64,/i;
/** Line breaks and the URL-safe alphabet are common, and Node reads both. */
const NOT_BASE64 = /[^\w+/=\r\n -]/;

export const isFileId = (source: string) => /^file[-_][\w-]{1,128}$/.test(source);

/** Undefined for a source that is not a data: URL in base64. */
export function base64Of(source: string): string | undefined {
  const head = DATA_URL_HEAD.exec(source);
  return head ? source.slice(head[0].length) : undefined;
}

/** The characters of the fields' data: URLs, which do not count toward --max-request-bytes. */
export const inlineCharacters = (fields: FileField[]) =>
  fields.reduce((sum, { source }) => sum + (base64Of(source)?.length ?? 0), 0);

export function filesTooLarge(bytes: number, { maxImageBytes }: Limits, param: string): PlateauError {
  const sizes = `${formatBytes(bytes)}, over the limit of ${formatBytes(maxImageBytes)}`;
  const message = `The pictures and PDFs up to ${param} take ${sizes} (--max-image-bytes).`;
  return new PlateauError(413, "request_too_large", message, param);
}

export function tooManyPictures(param: string): PlateauError {
  const message = `With ${param}, the request has over ${MOST_PICTURES} pictures and pages, which is the limit.`;
  return badRequest("too_many_images", message, param);
}

/** A message never repeats the source: a URL may hold a secret, and base64 would fill a log. */
function badSource({ source, param }: FileField): PlateauError {
  const fix = "Send the file as data:image/jpeg;base64,... or upload it to /v1/files and give its id.";
  if (/^(?!data:)[a-z][a-z\d+.-]{1,30}:/i.test(source))
    return badRequest("url_not_fetched", `${param} is a URL, and Plateau fetches no URL. ${fix}`, param);
  return badRequest(
    "invalid_value",
    `${param} is neither a data: URL in base64 nor a file's id. ${fix}`,
    param,
  );
}

/** The refusals that need no look inside a file. */
export function checkFileFields(fields: FileField[], limits: Limits): void {
  let bytes = 0;
  for (const [index, field] of fields.entries()) {
    if (index === MOST_PICTURES) throw tooManyPictures(field.param);
    const base64 = base64Of(field.source);
    if (base64 === undefined ? !isFileId(field.source) : NOT_BASE64.test(base64)) throw badSource(field);
    bytes += Buffer.byteLength(base64 ?? "", "base64");
    if (bytes > limits.maxImageBytes) throw filesTooLarge(bytes, limits, field.param);
  }
}

export function fileNotFound(id: string): PlateauError {
  const message = `There is no file ${quote(id)}. It may have been deleted, or have expired.`;
  return new PlateauError(404, "file_not_found", message);
}

/** `seeing` has the served models that can. */
export function cannotSee(model: string, seeing: string[] = []): PlateauError {
  const fix =
    seeing.length > 0
      ? `Use ${seeing.map(quote).join(" or ")}.`
      : "Use one that can, such as HuggingFaceTB/SmolVLM-256M-Instruct.";
  return badRequest(
    "model_cannot_see",
    `The model ${quote(model)} cannot see pictures or PDFs. ${fix}`,
    "model",
  );
}
