// The pages of a run's pictures and PDFs. A request names its page by an id, and the page is drawn only when its row runs.
import { open } from "node:fs/promises";
import type { Format } from "../../image/formats.js";
import { Pdf } from "../../image/pdf/reader.js";
import { checkDecodingBytes, fitWithin, type Picture, type Size } from "../../image/picture.js";
import { encodePixels, openRaster } from "../../image/raster.js";
import { badRequest, errorCode } from "../../protocol/errors.js";
import { Gate } from "../../system/gate.js";
import { LineFile } from "../line-file.js";
import { readBlocks, readRange } from "../lines.js";
import { asRowFault, type PagedFile } from "./document-file.js";

/** For a page that goes to a server, whose own limit is not known here. */
const UPLOAD_LIMIT = { maxPixels: 8e6, maxSide: 16_384 };

const WHITE = 0xff;
const LETTER_OR_DIGIT = /[\p{L}\p{N}]/u;

interface Range {
  descriptor: number;
  start: number;
  length: number;
}

type UseRange = <Result>(reader: (range: Range) => Promise<Result>) => Promise<Result>;

/** Pages count from 0. */
export interface Pages {
  pageCount(): Promise<number>;
  text(page: number): Promise<string>;
  missingFont?(page: number): Promise<string>;
  picture(page: number): Promise<Picture>;
}

const contentOf = async ({ descriptor, start, length }: Range) =>
  readRange(descriptor, { start, end: start + length });

async function pagesIn(
  { format, digest, bytes }: Pick<PagedFile, "format" | "digest" | "bytes">,
  use: UseRange,
  readWhole = contentOf,
): Promise<Pages> {
  if (format === "pdf") return new Pdf({ digest, use });
  const { pages, pictureAt } = await openRaster({ bytes, read: () => use(readWhole) });
  return { pageCount: async () => pages, text: async () => "", picture: pictureAt };
}

/** Valid while the file is open. */
export const pagesOf = (file: PagedFile) =>
  pagesIn(file, (reader) => reader({ descriptor: file.handle.fd, start: 0, length: file.bytes }));

/** A file is found again by its path, or else at `start` among the copies. */
type Place = { format: Format; bytes: number } & ({ path: string; modifiedMs: number } | { start: number });

const changed = () =>
  badRequest(
    "file_changed",
    "The file changed or went while the run had it. Run again with --update --retry-failed.",
  );

const blankPage = () =>
  badRequest("blank_page", "Nothing shows on the page. It is blank, or its content is damaged.");

export class PageFiles implements AsyncDisposable {
  readonly #places = new Map<string, Place>();
  /** Opening a picture reads all of its file, so the rows in flight take turns. */
  readonly #turns = new Gate(1);
  /** Kept because the next row is usually its next page. It is at most the 128 MiB that a picture's file may be. */
  #lastTiff?: { place: Place; content: Buffer };

  /** `copies` keeps what came from a pipe or from S3. */
  private constructor(
    private readonly copies: LineFile,
    private readonly promptHasText: boolean,
  ) {}

  static async create(scratchFolder: string, promptHasText: boolean): Promise<PageFiles> {
    return new PageFiles(await LineFile.temporary(scratchFolder), promptHasText);
  }

  /** Returns the id of each page. It has the file's digest, so equal requests are for equal pages. */
  async add({ path, format, digest, handle, bytes }: PagedFile): Promise<(page: number) => string> {
    const { nlink: names, mtimeMs: modifiedMs } = await handle.stat();
    if (names > 0) this.#places.set(digest, { format, bytes, path, modifiedMs });
    else {
      this.#places.set(digest, { format, bytes, start: await this.copies.flush() });
      for await (const block of readBlocks(handle)) await this.copies.append(block);
    }
    return (page) => `file-${digest}-${page}`;
  }

  /** The page with this id, as a runner takes it. A PDF's text is left behind, as {{text}} is there to ask for it. */
  readonly find = async (id: string): Promise<Picture[]> => {
    const { digest, page, place } = this.#parse(id);
    using _turn = await this.#turns.enter(1);
    const pages = await pagesIn(
      { ...place, digest },
      (reader) => this.#use(place, reader),
      (range) => this.#contentOf(place, range),
    );
    const { width, height, workingBytes, decode } = await pages.picture(page);
    // PDFium draws nothing, and reports nothing, for a damaged scan or content stream. A model would invent the page.
    const draw = async (size: Size) => {
      const pixels = await decode(size);
      if (place.format !== "pdf" || pixels.some((value) => value < WHITE)) return pixels;
      if (this.promptHasText && LETTER_OR_DIGIT.test(await pages.text(page))) return pixels;
      throw blankPage();
    };
    return [{ width, height, workingBytes, decode: draw, digest: `${digest} ${page}` }];
  };

  /** The page as a request to a server has it: the file itself if that is one picture of at most `mostBytes`. */
  async dataUrl(id: string, mostBytes: number): Promise<string> {
    const { place } = this.#parse(id);
    const urlOf = (format: Format, content: Buffer) =>
      `data:image/${format};base64,${content.toString("base64")}`;
    if (place.format !== "pdf" && place.format !== "tiff" && place.bytes <= mostBytes)
      return urlOf(place.format, await this.#use(place, contentOf));
    const [picture] = (await this.find(id)) as [Picture];
    const size = fitWithin(picture, UPLOAD_LIMIT);
    checkDecodingBytes(picture, size);
    const { format, content } = await encodePixels(await picture.decode(size), size);
    return urlOf(format, content);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.copies.file.close();
  }

  #parse(id: string) {
    const [, digest = "", page] = /^file-(.+)-(\d+)$/.exec(id) ?? [];
    const place = this.#places.get(digest);
    if (!place) throw new Error(`No row has the page ${id}.`);
    return { digest, page: Number(page), place };
  }

  async #contentOf(place: Place, range: Range): Promise<Buffer> {
    if (this.#lastTiff?.place === place) return this.#lastTiff.content;
    const content = await contentOf(range);
    if (place.format === "tiff") this.#lastTiff = { place, content };
    return content;
  }

  async #use<Result>(place: Place, reader: (range: Range) => Promise<Result>): Promise<Result> {
    const length = place.bytes;
    if ("start" in place) return reader({ descriptor: this.copies.file.fd, start: place.start, length });
    await using file = await open(place.path, "r").catch((error) =>
      Promise.reject(errorCode(error) === "ENOENT" ? changed() : asRowFault(error)),
    );
    const { size, mtimeMs } = await file.stat();
    if (size !== length || mtimeMs !== place.modifiedMs) throw changed();
    return await reader({ descriptor: file.fd, start: 0, length });
  }
}
