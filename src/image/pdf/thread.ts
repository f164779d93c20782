// What the PDF thread runs. It keeps the last document open, as the next call is usually for its next page.
import type { Size } from "../picture.js";
import { type Content, readInto } from "./content.js";
import { noteRead, type Reads } from "./damage.js";
import { Document } from "./document.js";
import { loadPdfium } from "./library.js";

/** PDFium keeps every object that it has parsed until its document is closed, so a document is opened anew this often. */
const REOPEN_AFTER = { calls: 64, bytesRead: 8 * 2 ** 20 };

export type Query =
  ["pages"] | ["size" | "text" | "missingFont", page: number] | ["render", page: number, size: Size];

export interface Call {
  /** Of the content. */
  digest: string;
  content: Content;
  query: Query;
}

export interface Reply {
  answer: unknown;
  /** Leaves out what PDFium has kept from earlier calls. */
  reads: Reads;
  hasShifted: boolean;
}

const library = await loadPdfium();

let content: Content = new Uint8Array();
let open: { digest: string; document: Document } | undefined;
let used = { calls: 0, bytesRead: 0 };
let reads: Reads | undefined;

function read(target: Uint8Array, position: number): boolean {
  used.bytesRead += target.length;
  if (!readInto(content, target, position)) return false;
  if (reads) noteRead(reads, content, position, target);
  return true;
}

const getBlock = library.pdfium.addFunction(
  (_: number, position: number, address: number, length: number) =>
    Number(read(library.pdfium.HEAPU8.subarray(address, address + length), position >>> 0)),
  "iiiii",
);

/** The next call reads all that it needs from the file again. */
export function close(): void {
  open?.document[Symbol.dispose]();
  open = undefined;
}

function documentOf(digest: string): Document {
  const isWorn = ++used.calls > REOPEN_AFTER.calls || used.bytesRead > REOPEN_AFTER.bytesRead;
  if (open?.digest === digest && !isWorn) return open.document;
  close();
  open = { digest, document: Document.open(library, { bytes: content.length, getBlock, read }) };
  used = { calls: 0, bytesRead: 0 };
  return open.document;
}

function ask(document: Document, query: Query): unknown {
  if (query[0] === "pages") return document.pages;
  return query[0] === "render" ? document.render(query[1], query[2]) : document[query[0]](query[1]);
}

/** A crash of PDFium is a RangeError, as a stack overflow is already. WebAssembly's own kind cannot cross to another thread. */
export function answer(call: Call): Reply {
  const { digest, query } = call;
  content = call.content;
  reads = undefined;
  try {
    const document = documentOf(digest);
    // Finding a page reads the entries of earlier ones, whose damage is not this page's.
    if (query[0] !== "pages") document.size(query[1]);
    // An encrypted stream cannot be checked.
    if (!document.isEncrypted) reads = { streams: [] };
    return { answer: ask(document, query), reads: reads ?? { streams: [] }, hasShifted: document.hasShifted };
  } catch (error) {
    throw error instanceof Error && error.name === "RuntimeError" ? new RangeError(error.message) : error;
  }
}
