// Seeded pictures and PDFs. The pictures are noise, which does not compress, so most are large enough to wait in the store.
import { pdfOf } from "../../test/support/pdf.js";
import { stored } from "../../test/support/pictures.js";

/** The noise repeats after this many bytes, which is further than PNG's compression looks back. */
const NOISE_BYTES = 40_001;

/** A sharp pipeline. */
export function noisyPicture(dice, width, height) {
  const noise = Uint8Array.from({ length: NOISE_BYTES }, () => dice.int(0, 255));
  return stored({ width, height, rgb: Buffer.alloc(3 * width * height, noise) });
}

/** One in twenty may be larger than the model takes. */
export function randomPicture(dice) {
  const most = dice.int(0, 19) === 0 ? 800 : 300;
  const picture = noisyPicture(dice, dice.int(30, most), dice.int(30, most));
  return picture.toFormat(dice.pick(["png", "jpeg", "webp"])).toBuffer();
}

export function randomPdf(dice, pages = dice.int(1, 2)) {
  return pdfOf(Array.from({ length: pages }, () => `Invoice ${dice.int(1, 1e6)}`));
}

/** A part of a chat's message. */
export const filePart = (bytes) => ({
  type: "file",
  file: { file_data: `data:application/octet-stream;base64,${bytes.toString("base64")}` },
});
