// A picture as the rest of Plateau knows it, whichever API or file format it came in.
import { hash } from "node:crypto";
import { badRequest, type PlateauError } from "../protocol/errors.js";
import { DECODING_BYTES } from "../protocol/process-plan.js";
import { formatBytes } from "../protocol/units.js";

export interface Size {
  width: number;
  height: number;
}

/** A file of pictures. It is read once for their sizes and again for their pixels, so that a waiting request holds neither. */
export interface ImageFile {
  bytes: number;
  read(): Promise<Uint8Array>;
}

/** One picture or page, not yet decoded. Its size is the upright one. */
export interface Picture extends Size {
  /** Of the file's content and the page. */
  digest: string;
  /** The most that `decode` holds besides its output, the file included. */
  workingBytes: number;
  /** Gives sRGB on white, three bytes a pixel, at exactly `size`. Throws a 400 for a damaged file. */
  decode(size: Size): Promise<Uint8Array>;
}

export interface SizeLimit {
  maxPixels?: number;
  maxSide?: number;
}

export const rgbBytes = ({ width, height }: Size) => 3 * width * height;

const digests = new WeakMap<Uint8Array, string>();

/** A file that is kept in memory for its pages is hashed only once. */
export function digestOf(content: Uint8Array): string {
  const digest = digests.get(content) ?? hash("sha256", content, "base64url");
  digests.set(content, digest);
  return digest;
}

/** The largest size of the same shape that is within the limit. A picture is never enlarged. */
export function fitWithin(
  { width, height }: Size,
  { maxPixels = Infinity, maxSide = Infinity }: SizeLimit,
): Size {
  // A side cannot shrink below one pixel, so the other side of a thin picture is bounded by the pixels too.
  const longest = Math.min(maxSide, maxPixels);
  const scale = Math.min(1, longest / Math.max(width, height), Math.sqrt(maxPixels / (width * height)));
  const scaled = (round: (side: number) => number) => ({
    width: Math.max(1, round(width * scale)),
    height: Math.max(1, round(height * scale)),
  });
  const nearest = scaled(Math.round);
  return nearest.width * nearest.height <= maxPixels ? nearest : scaled(Math.floor);
}

export const invalidImage = (problem: string): PlateauError => badRequest("invalid_image", problem);

export const imageTooLarge = (problem: string): PlateauError => badRequest("image_too_large", problem);

/** The most that decoding the picture at `size` holds. Throws a 400 if that is over the limit. */
export function checkDecodingBytes(picture: Picture, size: Size): number {
  const bytes = picture.workingBytes + rgbBytes(size);
  if (bytes <= DECODING_BYTES) return bytes;
  throw imageTooLarge(
    `A picture of ${picture.width} x ${picture.height} pixels in this format takes ${formatBytes(bytes)} to decode, ` +
      `over the limit of ${formatBytes(DECODING_BYTES)}. Scale it down, or save it as a baseline JPEG.`,
  );
}
