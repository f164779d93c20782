// One open PDF. PDFium asks for the ranges of the file that it needs, so the file is never in its heap whole.
import { badRequest } from "../../protocol/errors.js";
import { invalidImage, rgbBytes, type Size } from "../picture.js";
import { missingFont } from "./fonts.js";
import { Block, type Pdfium } from "./library.js";
import { pageText } from "./text.js";

/** From PDFium's fpdfview.h and fpdf_formfill.h. */
const LoadError = { password: 4, security: 5 };
const FormType = { dynamicXfa: 2 };
const THREE_BYTE_PIXELS = 2;
const WITH_ANNOTATIONS = 0x01;
const RED_FIRST = 0x10;
const WHITE = 0xff;

/** The end marker of a whole file is within this many bytes of its end. */
const TAIL_BYTES = 1024;

export interface FileAccess {
  bytes: number;
  /** The address of `read` as a C function: FPDF_FILEACCESS's m_GetBlock. */
  getBlock: number;
  read(target: Uint8Array, position: number): boolean;
}

function loadFailure(code: number) {
  if (code === LoadError.password || code === LoadError.security)
    return badRequest("encrypted_file", "The PDF is encrypted. Save a copy that opens with no password.");
  return invalidImage("The PDF is damaged or cut off.");
}

const damagedPage = (index: number) => invalidImage(`Page ${index + 1} of the PDF is damaged or missing.`);

export class Document implements Disposable {
  readonly #resources: Disposable[] = [];
  #handle = 0;
  #form = 0;

  private constructor(private readonly library: Pdfium) {}

  /** Throws a 400 with the cause. */
  static open(library: Pdfium, file: FileAccess): Document {
    const document = new Document(library);
    try {
      document.#load(file);
      document.#refuseIncomplete(file);
      return document;
    } catch (error) {
      document[Symbol.dispose]();
      throw error;
    }
  }

  get pages(): number {
    return this.library.FPDF_GetPageCount(this.#handle);
  }

  get isEncrypted(): boolean {
    return this.library.FPDF_GetSecurityHandlerRevision(this.#handle) !== -1;
  }

  /** Whether PDFium had to search for the objects, as the file's table of them is wrong. */
  get hasShifted(): boolean {
    return !this.library.FPDF_DocumentHasValidCrossReferenceTable(this.#handle);
  }

  /** In points, cropped and turned as a viewer shows the page. This parses none of its content. */
  size(index: number): Size {
    using size = new Block(this.library, 8);
    if (!this.library.FPDF_GetPageSizeByIndexF(this.#handle, index, size.address)) throw damagedPage(index);
    const [width = 0, height = 0] = size.floats;
    return { width, height };
  }

  text(index: number): string {
    return this.#withPage(index, (page) => pageText(this.library, this.#form, page));
  }

  missingFont(index: number): string {
    return this.#withPage(index, (page) => missingFont(this.library, page));
  }

  /** sRGB on white, three bytes a pixel. */
  render(index: number, size: Size): Uint8Array {
    const { library } = this;
    const { width, height } = size;
    using pixels = new Block(library, rgbBytes(size));
    pixels.bytes.fill(WHITE);
    this.#withPage(index, (page) => {
      const bitmap = library.FPDFBitmap_CreateEx(width, height, THREE_BYTE_PIXELS, pixels.address, 3 * width);
      const drawing = [bitmap, page, 0, 0, width, height, 0, WITH_ANNOTATIONS | RED_FIRST] as const;
      library.FPDF_RenderPageBitmap(...drawing);
      library.FPDF_FFLDraw(this.#form, ...drawing);
      library.FPDFBitmap_Destroy(bitmap);
    });
    return new Uint8Array(pixels.bytes);
  }

  [Symbol.dispose](): void {
    for (const resource of this.#resources.splice(0).reverse()) resource[Symbol.dispose]();
  }

  #onClose(close: () => void): void {
    this.#resources.push({ [Symbol.dispose]: close });
  }

  #load({ bytes, getBlock }: FileAccess): void {
    const { library } = this;
    const access = new Block(library, 12);
    this.#resources.push(access);
    access.bytes.set(new Uint8Array(Uint32Array.of(bytes, getBlock, 0).buffer));
    this.#handle = library.FPDF_LoadCustomDocument(access.address, "");
    if (!this.#handle) throw loadFailure(library.FPDF_GetLastError());
    this.#onClose(() => library.FPDF_CloseDocument(this.#handle));

    // Only this environment draws a form's fields, and those whose appearance the file leaves to the viewer.
    const callbacks = library.PDFiumExt_OpenFormFillInfo();
    this.#onClose(() => library.PDFiumExt_CloseFormFillInfo(callbacks));
    this.#form = library.PDFiumExt_InitFormFillEnvironment(this.#handle, callbacks);
    this.#onClose(() => library.PDFiumExt_ExitFormFillEnvironment(this.#form));
  }

  /** PDFium opens these files, and would show blank pages or a placeholder for what it cannot read. */
  #refuseIncomplete({ bytes, read }: FileAccess): void {
    const { library } = this;
    const tail = Buffer.alloc(Math.min(bytes, TAIL_BYTES));
    read(tail, bytes - tail.length);
    if (!tail.includes("%%EOF") && this.hasShifted)
      throw invalidImage("The PDF is cut off. Download or copy it again.");
    if (this.pages === 0) throw invalidImage("The PDF has no pages.");
    if (library.FPDF_GetFormType(this.#handle) === FormType.dynamicXfa)
      throw invalidImage("The PDF is an XFA form, which has no pages of its own. Print it to a new PDF.");
  }

  #withPage<Result>(index: number, use: (page: number) => Result): Result {
    const { library } = this;
    const page = library.FPDF_LoadPage(this.#handle, index);
    if (!page) throw damagedPage(index);
    library.FORM_OnAfterLoadPage(page, this.#form);
    const result = use(page);
    library.FORM_OnBeforeClosePage(page, this.#form);
    library.FPDF_ClosePage(page);
    return result;
  }
}
