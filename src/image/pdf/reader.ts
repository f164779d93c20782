// Reads PDFs a page at a time. PDFium runs on a thread of its own, under a deadline and a limit on its heap, so the
// worst that a page can do is fail.
import { badRequest, PlateauError } from "../../protocol/errors.js";
import { DEFAULT_OWNER } from "../../protocol/job.js";
import { Gate } from "../../system/gate.js";
import { OwnerGates } from "../../system/owner-gates.js";
import { SideThread } from "../../system/side-thread.js";
import {
  digestOf,
  fitWithin,
  type ImageFile,
  imageTooLarge,
  invalidImage,
  type Picture,
  type Size,
} from "../picture.js";
import type { Content } from "./content.js";
import { isDamaged } from "./damage.js";
import type { Call, Query, Reply } from "./thread.js";

/** A page has no size in pixels. At this resolution small print is legible, and a model's own limit scales it down. */
const DOTS_PER_INCH = 200;
const POINTS_PER_INCH = 72;
/** An A3 sheet is within this, and a poster gets a lower resolution. */
const PAGE_LIMIT = { maxPixels: 8e6, maxSide: 8192 };

/** PDFium counts a file's bytes in 32 bits. */
const MOST_BYTES = 2 ** 32 - 1;
const DEADLINE_MS = 30_000;

const THREAD_MODULE = new URL("thread.js", import.meta.url).href;
const thread = new SideThread();
/** The thread has a line too, but a call's deadline must not run while it waits. */
const turns = new Gate(1);
/** A call may take until its deadline, so it waits for at most one of each other owner's. */
const ownersTurns = new OwnerGates(1);

/** Whether PDFium was stopped in the middle of a call, which leaves its heap in an unknown state. */
const isInterruption = (error: unknown) =>
  !(error instanceof PlateauError) || error.code === "image_too_large";

const partlyDamaged = ([, page = 0]: Query) =>
  invalidImage(`Page ${page + 1} of the PDF is damaged in part. Download or copy the file again.`);

export interface PdfFile {
  /** Of the content. */
  digest: string;
  owner?: string;
  /** Is called for each use, so that a page that waits keeps nothing. */
  use<Result>(reader: (content: Content) => Promise<Result>): Promise<Result>;
}

export interface PdfPage extends Picture {
  text(): Promise<string>;
}

/** Pages count from 0. Every method throws a 400 with the cause, for a file or a page that cannot be read. */
export class Pdf {
  constructor(
    private readonly file: PdfFile,
    private readonly deadlineMs = DEADLINE_MS,
  ) {}

  pageCount(): Promise<number> {
    return this.#ask(["pages"]);
  }

  /** Empty for a scan. */
  text(page: number): Promise<string> {
    return this.#ask(["text", page]);
  }

  /** A font whose letters would be left out of the page's picture, or "". */
  missingFont(page: number): Promise<string> {
    return this.#ask(["missingFont", page]);
  }

  async picture(page: number): Promise<PdfPage> {
    const points = await this.#ask<Size>(["size", page]);
    const dots = (side: number) => Math.max(1, (side * DOTS_PER_INCH) / POINTS_PER_INCH);
    return {
      ...fitWithin({ width: dots(points.width), height: dots(points.height) }, PAGE_LIMIT),
      digest: `${this.file.digest} ${page}`,
      // Pages are drawn one at a time, in memory that the plan has for the thread.
      workingBytes: 0,
      decode: ({ width, height }) => this.#ask(["render", page, { width, height }]),
      text: () => this.text(page),
    };
  }

  async #ask<Answer>(query: Query): Promise<Answer> {
    const { digest, owner = DEFAULT_OWNER } = this.file;
    const ask = () => turns.pass(1, () => this.file.use((content) => this.#run({ digest, content, query })));
    // A page is drawn into one of the engine's few slots for images, which other owners may be waiting for.
    const isUrgent = query[0] === "render";
    return (await ownersTurns.of(owner).pass(1, ask, undefined, isUrgent)) as Answer;
  }

  async #run(input: Call): Promise<unknown> {
    if (input.content.length > MOST_BYTES) throw imageTooLarge("The PDF has 4 GiB or more. Split it.");
    const signal = AbortSignal.timeout(this.deadlineMs);
    try {
      const run = (name: string) => thread.run({ module: THREAD_MODULE, name, input }, { signal });
      const { answer, reads, hasShifted } = (await run("answer")) as Reply;
      if (!(await isDamaged(input.content, reads, hasShifted, signal))) return answer;
      // PDFium would keep the damaged part, and not read it again for another page that has it.
      await run("close");
      throw partlyDamaged(input.query);
    } catch (error) {
      if (isInterruption(error)) await thread.end();
      if (signal.aborted)
        throw imageTooLarge(
          `Reading the PDF takes over ${this.deadlineMs / 1000} s for one page, which is the limit.`,
        );
      if (error instanceof RangeError)
        throw invalidImage(`The PDF is damaged (${error.message.slice(0, 100)}).`);
      throw error;
    }
  }
}

/** A picture for each page. Throws a 400 with the cause. */
export async function pdfPictures(file: ImageFile, mostPages = Infinity, owner?: string): Promise<PdfPage[]> {
  const digest = digestOf(await file.read());
  const pdf = new Pdf({ digest, owner, use: async (reader) => reader(await file.read()) });
  const pages = await pdf.pageCount();
  if (pages > mostPages)
    throw badRequest("too_many_images", `The file has ${pages} pages, over the limit of ${mostPages}.`);
  const pictures: PdfPage[] = [];
  for (let page = 0; page < pages; page++) pictures.push(await pdf.picture(page));
  return pictures;
}
