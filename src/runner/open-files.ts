// Opens a request's pictures and PDFs. Only their sizes are read here, and their pixels when the engine asks for them.
import { hash } from "node:crypto";
import type { VisionFacts } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { formatOf } from "../image/formats.js";
import { pdfPictures } from "../image/pdf/reader.js";
import { checkDecodingBytes, fitWithin, type ImageFile, type Picture } from "../image/picture.js";
import { rasterPictures } from "../image/raster.js";
import { RequestFiles, type Shown } from "../operations/request-files.js";
import type { PromptPicture } from "../prompt/image-parts.js";
import { PlateauError } from "../protocol/errors.js";
import {
  base64Of,
  cannotSee,
  type FileField,
  fileNotFound,
  filesTooLarge,
  MOST_PICTURES,
  tooManyPictures,
} from "../protocol/files.js";
import type { Limits } from "../protocol/limits.js";
import { DECODING_BYTES } from "../protocol/process-plan.js";
import { formatBytes } from "../protocol/units.js";
import { OwnerGates } from "../system/owner-gates.js";
import { whileDecoding } from "./reservation.js";
import type { RunOptions } from "./runner.js";

/** The longest side of a picture with `detail: "low"`, as at OpenAI. */
const LOW_DETAIL_SIDE = 512;

/** A PDF keeps its room for decoding while it waits for the PDF thread, so one owner's open files get only a part of it. */
const OPEN_FILES = new OwnerGates(DECODING_BYTES / 4);

interface Opening extends Pick<RunOptions, "files" | "signal"> {
  owner: string;
  session: Session;
  limits: Limits;
  /** The name that the request knows the model by. */
  model: string;
}

/** A file's own error says what is wrong with it, and this adds which file it is. */
function blaming({ param }: FileField) {
  return (error: unknown): never => {
    if (!(error instanceof PlateauError) || error.status >= 500 || error.param) throw error;
    throw new PlateauError(error.status, error.code, `${param}: ${error.message}`, param);
  };
}

async function find(field: FileField, { files }: Opening): Promise<ImageFile | Picture[]> {
  const base64 = base64Of(field.source);
  if (base64 !== undefined)
    return { bytes: Buffer.byteLength(base64, "base64"), read: async () => Buffer.from(base64, "base64") };
  return (await files?.(field.source)) ?? Promise.reject(fileNotFound(field.source));
}

function sized(picture: Picture, field: FileField, opening: Opening): PromptPicture {
  const vision = opening.session.facts.vision as VisionFacts;
  const maxSide = Math.min(vision.maxSide, field.isLowDetail ? LOW_DETAIL_SIDE : Infinity);
  const size = fitWithin(picture, { ...vision, maxSide });
  const bytes = checkDecodingBytes(picture, size);
  let layout: Promise<Int32Array> | undefined;
  return {
    ...size,
    digest: hash("sha256", picture.digest, "buffer"),
    layout: () => (layout ??= opening.session.imageLayout(size).catch(blaming(field))),
    pixels: () => whileDecoding(bytes, () => picture.decode(size), opening.signal).catch(blaming(field)),
  };
}

/** As at OpenAI, the model gets each page's own text as well as its picture. */
async function pagesOf(file: ImageFile, field: FileField, opening: Opening): Promise<Shown> {
  const shown: Shown = [];
  let characters = 0;
  for (const page of await pdfPictures(file, MOST_PICTURES, opening.owner)) {
    const text = await page.text();
    characters += text.length;
    checkText(characters, field, opening.limits);
    shown.push(sized(page, field, opening));
    if (text.trim() !== "") shown.push(text);
  }
  return shown;
}

function checkText(characters: number, { param }: FileField, { maxRequestBytes }: Limits): void {
  if (characters <= maxRequestBytes) return;
  const message = `The text of the PDFs up to ${param} is over the limit of ${formatBytes(maxRequestBytes)} (--max-request-bytes).`;
  throw new PlateauError(413, "request_too_large", message, param);
}

/** The file is read once for all of its pages, and again for each that is decoded. */
async function contentsOf(file: ImageFile, field: FileField, opening: Opening): Promise<Shown> {
  let content: Uint8Array | undefined = await file.read();
  async function read() {
    // Each question about a PDF's page begins with a read, and one page may take the PDF thread for many seconds.
    opening.signal?.throwIfAborted();
    return content ?? file.read();
  }
  const held = { bytes: file.bytes, read };
  try {
    if (formatOf(content) === "pdf") return await pagesOf(held, field, opening);
    return (await rasterPictures(held, MOST_PICTURES)).map((picture) => sized(picture, field, opening));
  } finally {
    content = undefined;
  }
}

async function open(field: FileField, opening: Opening): Promise<Shown> {
  const file = await find(field, opening);
  if (Array.isArray(file)) return file.map((picture) => sized(picture, field, opening));
  if (file.bytes > opening.limits.maxImageBytes) throw filesTooLarge(file.bytes, opening.limits, field.param);
  const { owner, signal } = opening;
  const read = () => whileDecoding(file.bytes, () => contentsOf(file, field, opening), signal);
  return (await OPEN_FILES.of(owner).pass(file.bytes, read, signal)) ?? Promise.reject(signal?.reason);
}

/** Throws a 4xx that names the field, for a file that is missing, damaged or too large, or that the model cannot see. */
export async function openFiles(fields: FileField[], opening: Opening): Promise<RequestFiles> {
  if (fields.length > 0 && !opening.session.facts.vision) throw cannotSee(opening.model);
  const files = new RequestFiles();
  let pictures = 0;
  let characters = 0;
  for (const field of fields) {
    const parts = files.partsOf(field) ?? files.add(field, await open(field, opening).catch(blaming(field)));
    for (const part of parts) {
      if (part.type === "text") characters += part.text.length;
      else if (++pictures > MOST_PICTURES) throw tooManyPictures(field.param);
    }
    checkText(characters, field, opening.limits);
  }
  return files;
}
