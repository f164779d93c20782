// The reader of JPEG, PNG, WebP, TIFF and GIF: what a viewer would show, or a 400 with the cause.
import { crc32 } from "node:zlib";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { fitWithin, rgbBytes } from "../../dist/image/picture.js";
import { rasterPictures } from "../../dist/image/raster.js";
import { Dice } from "../support/dice.js";
import { png, scene, stored, TWINS } from "../support/pictures.js";

const PLAIN = scene(1, 96, 64);
const fileOf = (content) => ({ bytes: content.length, read: async () => content });
const sizeOf = ({ width, height }) => ({ width, height });

async function decoded(content) {
  const [picture] = await rasterPictures(fileOf(await content));
  return { ...sizeOf(picture), rgb: await picture.decode(sizeOf(picture)) };
}

const meanError = (a, b) => a.reduce((sum, value, at) => sum + Math.abs(value - b[at]), 0) / a.length;

async function expectLike(content, expected, mostError) {
  const found = await decoded(content);
  expect(sizeOf(found)).toEqual(sizeOf(expected));
  expect(found.rgb.length).toBe(rgbBytes(expected));
  expect(meanError(found.rgb, expected.rgb)).toBeLessThanOrEqual(mostError);
}

const transparent = async () => sharp(await TWINS.transparent(PLAIN));

const FILES = {
  PNG: [() => png(PLAIN), 0],
  "interlaced PNG": [() => stored(PLAIN).png({ progressive: true }).toBuffer(), 0],
  "16-bit PNG": [() => stored(PLAIN).toColourspace("rgb16").png().toBuffer(), 0],
  "transparent PNG": [() => TWINS.transparent(PLAIN), 0],
  "transparent 16-bit PNG": [async () => (await transparent()).toColourspace("rgb16").png().toBuffer(), 0],
  "transparent PNG with a palette": [async () => (await transparent()).png({ palette: true }).toBuffer(), 0],
  JPEG: [() => stored(PLAIN).jpeg({ quality: 100, chromaSubsampling: "4:4:4" }).toBuffer(), 1],
  "progressive JPEG": [() => stored(PLAIN).jpeg({ quality: 100, progressive: true }).toBuffer(), 5],
  "JPEG in Display P3": [
    () => stored(PLAIN).withIccProfile("p3").jpeg({ quality: 100, chromaSubsampling: "4:4:4" }).toBuffer(),
    1,
  ],
  // Inks cannot print a screen's brightest colours.
  "CMYK JPEG": [() => TWINS.cmyk(PLAIN), 12],
  "CMYK TIFF": [() => stored(PLAIN).toColourspace("cmyk").tiff({ compression: "lzw" }).toBuffer(), 12],
  "transparent WebP": [async () => (await transparent()).webp({ lossless: true }).toBuffer(), 0],
  TIFF: [() => stored(PLAIN).tiff({ compression: "lzw" }).toBuffer(), 0],
  "16-bit TIFF": [() => stored(PLAIN).toColourspace("rgb16").tiff({ compression: "deflate" }).toBuffer(), 0],
  "transparent GIF": [async () => (await transparent()).gif().toBuffer(), 0],
};

test.each(Object.entries(FILES))("a %s gives its picture's pixels", async (_name, [make, mostError]) => {
  await expectLike(make(), PLAIN, mostError);
});

test.each(["b-w", "grey16"])("a transparent picture in %s has three channels, on white", async (space) => {
  const grey = await decoded(stored(PLAIN).toColourspace("b-w").png().toBuffer());
  expect([...grey.rgb.subarray(0, 3)]).toEqual([255, 255, 255]);
  await expectLike((await transparent()).toColourspace(space).png().toBuffer(), grey, 1);
});

// Where EXIF says that each stored pixel belongs, in an upright picture of w by h.
test.each([
  [2, (x, y, w) => [w - 1 - x, y]],
  [3, (x, y, w, h) => [w - 1 - x, h - 1 - y]],
  [4, (x, y, _w, h) => [x, h - 1 - y]],
  [5, (x, y) => [y, x]],
  [6, (x, y, w) => [w - 1 - y, x]],
  [7, (x, y, w, h) => [w - 1 - y, h - 1 - x]],
  [8, (x, y, _w, h) => [y, h - 1 - x]],
])("orientation %i is made upright, at any size", async (orientation, placeOf) => {
  const [width, height] = orientation > 4 ? [PLAIN.height, PLAIN.width] : [PLAIN.width, PLAIN.height];
  const rgb = Buffer.alloc(PLAIN.rgb.length);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const [x, y] = placeOf(pixel % width, Math.floor(pixel / width), PLAIN.width, PLAIN.height);
    PLAIN.rgb.copy(rgb, 3 * pixel, 3 * (y * PLAIN.width + x), 3 * (y * PLAIN.width + x + 1));
  }
  const turned = await stored({ width, height, rgb }).withMetadata({ orientation }).png().toBuffer();
  await expectLike(turned, PLAIN, 0);
  const halved = async (content) =>
    (await rasterPictures(fileOf(content)))[0].decode({ width: 48, height: 32 });
  expect(meanError(await halved(turned), await halved(await png(PLAIN)))).toBeLessThan(1);
});

const frames = async (count) =>
  sharp(await Promise.all(Array.from({ length: count }, (_, seed) => png(scene(seed, 96, 64)))), {
    join: { animated: true },
  });

test("each page of a TIFF is a picture, up to a limit", async () => {
  const file = fileOf(await (await frames(3)).tiff({ compression: "lzw" }).toBuffer());
  const pages = await rasterPictures(file);
  expect(new Set(pages.map(({ digest }) => digest)).size).toBe(3);
  expect(meanError(await pages[2].decode(sizeOf(PLAIN)), scene(2, 96, 64).rgb)).toBe(0);
  await expect(rasterPictures(file, 2)).rejects.toMatchObject({ code: "too_many_images" });
});

describe("refusals", () => {
  const firstHalf = async (content) => (await content).subarray(0, (await content).length >> 1);

  /** A PNG's header comes first, so the file need not have the pixels. */
  async function claiming(width, height) {
    const content = await png(PLAIN);
    content.writeUInt32BE(width, 16);
    content.writeUInt32BE(height, 20);
    content.writeUInt32BE(crc32(content.subarray(12, 29)), 29);
    return content;
  }

  /** The chunk that counts the frames goes just after the header. */
  async function animatedPng(frames) {
    const content = await png(PLAIN);
    const chunk = Buffer.from("\0\0\0\x08acTL".padEnd(20, "\0"), "latin1");
    chunk.writeUInt32BE(frames, 8);
    chunk.writeUInt32BE(crc32(chunk.subarray(4, 16)), 16);
    return Buffer.concat([content.subarray(0, 33), chunk, content.subarray(33)]);
  }

  test.each([
    ["an empty file", () => Buffer.alloc(0), /empty/],
    ["text", () => Buffer.from("Hello"), /no format that Plateau reads/],
    ["an SVG", () => Buffer.from('<svg xmlns="http://www.w3.org/2000/svg"/>'), /SVG/],
    ["an AVIF", () => stored(PLAIN).avif({ effort: 0 }).toBuffer(), /AVIF/],
    ["an animation", async () => (await frames(2)).gif().toBuffer(), /animation of 2 frames/],
    ["an animated PNG", () => animatedPng(3), /animation of 3 frames/],
    ...["PNG", "JPEG", "progressive JPEG", "transparent WebP", "TIFF", "transparent GIF"].map((name) => [
      `half of a ${name}`,
      () => firstHalf(FILES[name][0]()),
      /damaged or cut off/,
    ]),
  ])("%s", async (_name, make, cause) => {
    const refusal = { status: 400, code: "invalid_image", message: expect.stringMatching(cause) };
    await expect(decoded(make())).rejects.toMatchObject(refusal);
  });

  test.each([true, false])(
    "a JPEG with a zeroed block, and not one with blank areas (own tables: %s)",
    async (optimiseCoding) => {
      const page = await stored(scene(1, 800, 600))
        .extend({ top: 1000, background: "white" })
        .jpeg({ optimiseCoding })
        .toBuffer();
      expect(page.includes(Buffer.alloc(512))).toBe(optimiseCoding);
      const small = async (content) =>
        (await rasterPictures(fileOf(content)))[0].decode({ width: 40, height: 80 });
      const padded = Buffer.concat([page.subarray(0, -2), Buffer.alloc(1000), page.subarray(-2)]);
      expect(await small(padded)).toEqual(await small(page));
      const zeroed = Buffer.from(page).fill(0, page.length - 8192, page.length - 4096);
      await expect(small(zeroed)).rejects.toMatchObject({ message: expect.stringMatching(/block of zeros/) });
    },
  );

  test("a picture past the limit of pixels is refused from its header", async () => {
    await expect(rasterPictures(fileOf(await claiming(20_000, 6001)))).rejects.toMatchObject({
      code: "image_too_large",
      message: expect.stringMatching(/20000 x 6001 pixels, over the limit of 120 million/),
    });
  });

  test("a file that changes between its size and its pixels", async () => {
    const versions = [await png(PLAIN), await png(scene(2, 96, 64))];
    const [picture] = await rasterPictures({ bytes: versions[0].length, read: async () => versions.shift() });
    await expect(picture.decode(sizeOf(PLAIN))).rejects.toThrow(/changed/);
  });
});

test("a file with any bytes changed gives a whole picture or a 400", async () => {
  const dice = new Dice(32);
  const files = await Promise.all(Object.values(FILES).map(([make]) => make()));
  const ends = new Set();
  for (let round = 0; round < 400; round++) {
    const content = Buffer.from(dice.pick(files));
    const reach = Math.min(content.length, dice.pick([64, 1024, Infinity]));
    for (let changes = dice.int(1, 4); changes > 0; changes--)
      content[dice.int(0, reach - 1)] = dice.int(0, 255);
    const end = await rasterPictures(fileOf(content))
      .then(([picture]) => picture.decode({ width: 8, height: 8 }))
      .then(
        ({ length }) => `${length} bytes`,
        ({ status }) => status,
      );
    ends.add(end);
  }
  expect(ends).toEqual(new Set(["192 bytes", 400]));
});

test("any size is fitted within any limit, in its own shape, and is never enlarged", () => {
  const dice = new Dice(7);
  const side = () => dice.int(1, 10 ** dice.int(1, 5));
  for (let round = 0; round < 20_000; round++) {
    const size = { width: side(), height: side() };
    const limit = { maxPixels: side() * side(), maxSide: side() };
    const { width, height } = fitWithin(size, limit);
    const fits = (w, h) => w * h <= limit.maxPixels && Math.max(w, h) <= limit.maxSide;
    const isInShape = Math.abs(width * size.height - height * size.width) <= size.width + size.height;
    const isRight = fits(size.width, size.height)
      ? width === size.width && height === size.height
      : fits(width, height) && Math.min(width, height) >= 1 && isInShape && !fits(width + 2, height + 2);
    if (!isRight) expect.fail(JSON.stringify({ size, limit, width, height }));
  }
});
