// Reads JPEG, PNG, WebP, TIFF and GIF with sharp, on libuv's threads.
import type { Metadata, Sharp, SharpOptions } from "sharp";
import { badRequest, messageOf } from "../protocol/errors.js";
import { type Format, formatOf, unreadFormat } from "./formats.js";
import { digestOf, type ImageFile, imageTooLarge, invalidImage, type Picture, type Size } from "./picture.js";

/** Above a phone's 108 megapixels, and an A4 page at 1,000 dots an inch. */
export const MOST_PIXELS = 120_000_000;

/** libvips passes a picture through in strips, and holds about this many rows at a time. */
const HELD_ROWS = 1024;
/** Each stage of the work has a strip of its own too, which is most of what a very wide picture takes. */
const STAGED_ROWS = 128;
/** Resampling reads past a picture's edges. */
const EDGE_ROWS = 16;

/** `encodePixels` writes a JPEG where the PNG would be larger than this. */
const MOST_PNG_BYTES = 2 ** 20;

/** What `isCorruptJpeg` may hold: an A4 page in colour at 600 dots an inch, if it is not progressive. */
const MOST_CHECKING_BYTES = 64 * 2 ** 20;

/** The least that a disk or a download leaves as zeros. */
export const ZEROED_SECTOR = Buffer.alloc(512);
export const JPEG_END = Buffer.from("ffd9", "hex");
const START_OF_SCAN = 0xda;
/** A picture and its data may end this far apart: libjpeg reads ahead, and some cameras leave a few bytes over. */
const SPARE_SCAN_BYTES = 64;

/** Many Samsung phones write this fault, which changes no pixel. */
const HARMLESS_WARNING = /Invalid SOS parameters/;

let loading: Promise<(content: Uint8Array, options: SharpOptions) => Sharp> | undefined;

/** libvips takes tens of megabytes, so it is loaded with the first picture. */
function loadSharp() {
  loading ??= import("sharp").then(({ default: sharp }) => {
    // Its cache would keep recent files and their pixels, and each of its threads keeps buffers.
    sharp.cache(false);
    sharp.concurrency(1);
    return sharp;
  });
  return loading;
}

function damaged(format: Format, error: unknown) {
  const lines = messageOf(error).split("\n");
  const cause = lines
    .find(Boolean)
    ?.replace(/[\s:.]+$/, "")
    .slice(0, 200);
  return invalidImage(`The ${format.toUpperCase()} file is damaged or cut off (${cause}).`);
}

/** The bytes that a decoder holds for each pixel of the whole picture, where the format cannot be read row by row. */
function wholeBytesPerPixel(format: Format, header: Metadata, pixelBytes: number): number {
  if (format === "webp" || format === "gif") return 12;
  // A TIFF's one strip or tile may be all of it.
  if (format === "tiff") return pixelBytes;
  if (!header.isProgressive) return 0;
  if (format === "png") return pixelBytes;
  // A progressive JPEG keeps a coefficient of two bytes for each sample.
  return header.chromaSubsampling === "4:2:0" ? 3 : 2 * header.channels;
}

function workingBytesOf(format: Format, header: Metadata): number {
  const { width, height, channels, depth } = header;
  const pixelBytes = channels * (depth.endsWith("char") ? 1 : depth.endsWith("short") ? 2 : 8);
  const rowBytes = width * Math.max(4, pixelBytes);
  const rows = 2 * Math.min(height, HELD_ROWS) + 4 * Math.min(height + EDGE_ROWS, STAGED_ROWS);
  return (
    width * height * (wholeBytesPerPixel(format, header, pixelBytes) + (isPlainCmyk(header) ? 4 : 0)) +
    rowBytes * rows
  );
}

/** libvips would assume a printing press, whose colours are far duller than those that Pillow, and so transformers, reads. */
const isPlainCmyk = ({ space, channels, hasProfile }: Metadata) =>
  space === "cmyk" && channels === 4 && !hasProfile;

function rgbOfInks(cmyk: Uint8Array): Uint8Array {
  const rgb = new Uint8ClampedArray((cmyk.length / 4) * 3);
  for (let from = 0, to = 0; from < cmyk.length; from += 4) {
    const light = 1 - (cmyk[from + 3] as number) / 255;
    for (let ink = 0; ink < 3; ink++) rgb[to++] = (255 - (cmyk[from + ink] as number)) * light;
  }
  return new Uint8Array(rgb.buffer);
}

/**
 * libjpeg reads a zeroed block as pixels, and says nothing if the picture then ends before its data or a little after it.
 * A blank area can be zeros too, but there the picture and its data end together.
 */
async function hasZeroedBlock(content: Uint8Array, { width, height }: Size): Promise<boolean> {
  const jpeg = Buffer.from(content.buffer, content.byteOffset, content.length);
  let start = 2;
  while (start + 4 <= jpeg.length && jpeg[start + 1] !== START_OF_SCAN)
    start += 2 + jpeg.readUInt16BE(start + 2);
  const padded = jpeg.subarray(0, jpeg.indexOf(JPEG_END, start));
  const unpadded = padded.subarray(0, padded.findLastIndex((byte) => byte !== 0 && byte !== 0xff) + 1);
  if (!unpadded.includes(ZEROED_SECTOR, start)) return false;
  const sharp = await loadSharp();
  const fillsPicture = (data: Buffer) =>
    sharp(data, { failOn: "truncated" })
      .extract({ left: width - 1, top: height - 1, width: 1, height: 1 })
      .toBuffer()
      .then(Boolean, () => false);
  const longer = Buffer.concat([padded, Buffer.alloc(SPARE_SCAN_BYTES)]);
  return !(await fillsPicture(longer)) || fillsPicture(unpadded.subarray(0, -SPARE_SCAN_BYTES));
}

async function decodePage(
  content: Uint8Array,
  format: Format,
  page: number,
  header: Metadata,
  size: Size,
): Promise<Uint8Array> {
  const sharp = await loadSharp();
  async function decode(failOn: SharpOptions["failOn"]): Promise<Uint8Array> {
    const pixels = sharp(content, { page, failOn, autoOrient: true, limitInputPixels: MOST_PIXELS })
      .flatten({ background: "white" })
      .resize({ ...size, fit: "fill" })
      .raw({ depth: "uchar" });
    if (!isPlainCmyk(header)) return pixels.toColourspace("srgb").toBuffer();
    return rgbOfInks(await pixels.pipelineColourspace("cmyk").toColourspace("cmyk").toBuffer());
  }
  if (format === "jpeg" && !header.isProgressive && (await hasZeroedBlock(content, header)))
    throw damaged(format, "a corrupt block of zeros");
  // libjpeg only warns of corrupt data, and fills the rest with grey. libtiff warns of every scanner's own tags.
  return decode(format === "tiff" ? "error" : "warning")
    .catch((error) => (HARMLESS_WARNING.test(messageOf(error)) ? decode("error") : Promise.reject(error)))
    .catch((error) => Promise.reject(damaged(format, error)));
}

async function headerOf(content: Uint8Array, format: Format, page: number): Promise<Metadata> {
  const sharp = await loadSharp();
  const header = await sharp(content, { page, failOn: "error", limitInputPixels: false })
    .metadata()
    .catch((error) => Promise.reject(damaged(format, error)));
  const { width, height } = header.autoOrient;
  if (width * height <= MOST_PIXELS) return header;
  const most = `${MOST_PIXELS / 1e6} million`;
  throw imageTooLarge(
    `The picture has ${width} x ${height} pixels, over the limit of ${most}. Scale it down.`,
  );
}

function pictureOf(file: ImageFile, digest: string, format: Format, page: number, header: Metadata): Picture {
  return {
    ...header.autoOrient,
    digest: `${digest} ${page}`,
    workingBytes: file.bytes + workingBytesOf(format, header),
    async decode(size) {
      const content = await file.read();
      if (digestOf(content) !== digest) throw invalidImage("The file changed while it was read.");
      return decodePage(content, format, page, header, size);
    },
  };
}

/** libvips takes an animated PNG for a still one. Its acTL chunk, which comes before any pixels, counts its frames. */
function framesOfPng(content: Uint8Array): number {
  const png = Buffer.from(content.buffer, content.byteOffset, content.length);
  for (let at = 8; at + 12 <= png.length; at += 12 + png.readUInt32BE(at)) {
    const type = png.toString("latin1", at + 4, at + 8);
    if (type === "acTL") return png.readUInt32BE(at + 8);
    if (type === "IDAT") break;
  }
  return 1;
}

/** Reads only headers, and throws a 400 with the cause. Only a TIFF has several pages, which count from 0. */
export async function openRaster(file: ImageFile) {
  const content = await file.read();
  const format = formatOf(content);
  if (!format || format === "pdf") throw unreadFormat(content);
  const first = await headerOf(content, format, 0);
  const { pages = 1 } = first;
  const frames = format === "png" ? framesOfPng(content) : pages;
  if (frames > 1 && format !== "tiff")
    throw invalidImage(`The file is an animation of ${frames} frames. Send one frame.`);
  const digest = digestOf(content);
  const pictureAt = async (page: number) =>
    pictureOf(file, digest, format, page, page === 0 ? first : await headerOf(content, format, page));
  return { pages, pictureAt };
}

/** One picture, or one for each page of a TIFF. */
export async function rasterPictures(file: ImageFile, mostPages = Infinity): Promise<Picture[]> {
  const { pages, pictureAt } = await openRaster(file);
  if (pages > mostPages)
    throw badRequest("too_many_images", `The file has ${pages} pages, over the limit of ${mostPages}.`);
  const pictures: Picture[] = [];
  for (let page = 0; page < pages; page++) pictures.push(await pictureAt(page));
  return pictures;
}

/** Whether libjpeg finds that a picture's data is corrupt or ends early. One that is too large to check is not. */
export async function isCorruptJpeg(content: Uint8Array): Promise<boolean> {
  try {
    const header = await headerOf(content, "jpeg", 0);
    if (workingBytesOf("jpeg", header) <= MOST_CHECKING_BYTES)
      await decodePage(content, "jpeg", 0, header, { width: 1, height: 1 });
    return false;
  } catch (error) {
    return /corrupt|premature|bogus/i.test(messageOf(error));
  }
}

/** Decoded pixels as a file. Print and drawings are small as a PNG, which loses nothing. A scan or a photo is not. */
export async function encodePixels(
  pixels: Uint8Array,
  size: Size,
): Promise<{ format: Format; content: Buffer }> {
  const picture = (await loadSharp())(pixels, { raw: { ...size, channels: 3 } });
  const png = await picture.png().toBuffer();
  if (png.length <= MOST_PNG_BYTES) return { format: "png", content: png };
  return { format: "jpeg", content: await picture.jpeg({ quality: 92 }).toBuffer() };
}
