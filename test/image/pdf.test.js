// PDFs as a viewer shows them, and those that no viewer could.
import { randomUUID } from "node:crypto";
import { constants, deflateSync } from "node:zlib";
import fc from "fast-check";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { Pdf, pdfPictures } from "../../dist/image/pdf/reader.js";
import { Dice } from "../support/dice.js";
import { packed, pdfOf, printed, scanned, stream } from "../support/pdf.js";

const open = (content, deadlineMs) =>
  new Pdf({ digest: randomUUID(), use: (reader) => reader(content) }, deadlineMs);
const refusal = (code, words) => ({ status: 400, code, message: expect.stringContaining(words) });

const [RED, BLUE, WHITE] = [
  [255, 0, 0],
  [0, 0, 255],
  [255, 255, 255],
];
/** Red at the top left and blue at the bottom right. */
const CORNERS = { box: [200, 100], content: "1 0 0 rg 0 50 100 50 re f 0 0 1 rg 100 0 100 50 re f" };

/** The colours in the middle of each quarter of the first page, row by row. The odd width leaves no row aligned. */
async function quarters(content) {
  const pixels = await (await open(content).picture(0)).decode({ width: 41, height: 40 });
  expect(pixels).toHaveLength(3 * 41 * 40);
  const at = (x, y) => [...pixels.subarray(3 * (41 * y + x), 3 * (41 * y + x + 1))];
  return [at(10, 10), at(30, 10), at(10, 30), at(30, 30)];
}

async function ink(page) {
  const pixels = await (await open(pdfOf([page])).picture(0)).decode({ width: 612, height: 792 });
  return pixels.filter((value) => value < 128).length;
}

describe("a page's pixels", () => {
  test("are RGB on white", async () => {
    expect(await quarters(pdfOf([CORNERS]))).toEqual([RED, WHITE, WHITE, BLUE]);
  });

  test("follow its rotation and its crop box", async () => {
    const turned = pdfOf([{ ...CORNERS, entries: "/Rotate 90" }]);
    expect(await open(turned).picture(0)).toMatchObject({ width: 278, height: 556 });
    expect(await quarters(turned)).toEqual([WHITE, RED, BLUE, WHITE]);
    const cropped = pdfOf([{ ...CORNERS, entries: "/CropBox [100 0 200 100]" }]);
    expect(await open(cropped).picture(0)).toMatchObject({ width: 278, height: 278 });
    expect(await quarters(cropped)).toEqual([WHITE, WHITE, BLUE, BLUE]);
  });

  test("show a scan", async () => {
    const size = { width: 64, height: 48 };
    const jpeg = await sharp({ create: { ...size, channels: 3, background: "red" } })
      .jpeg()
      .toBuffer();
    const content = pdfOf([scanned(jpeg, size)]);
    for (const [red, green, blue] of await quarters(content)) expect(red - green - blue).toBeGreaterThan(240);
    expect(await open(content).text(0)).toBe("");
  });

  test("show annotations and filled fields, but for hidden ones", async () => {
    const square = "/Subtype /Square /Rect [100 100 200 200] /IC [0 0 0]";
    const field = "/Subtype /Widget /FT /Tx /T (name) /Rect [72 600 300 620]";
    expect(await ink({ annotations: [square] })).toBeGreaterThan(25_000);
    expect(await ink({ annotations: [`${field} /V (Corner Shop)`] })).toBeGreaterThan(200);
    expect(await ink({ annotations: [`${square} /F 2`, field] })).toBe(0);
  });

  test("are bounded, however large or thin the page is", async () => {
    const boxes = [
      [14_400, 14_400],
      [1e9, 1e9],
      [1e6, 0.01],
    ];
    for (const picture of await pdfPictures({ read: async () => pdfOf(boxes.map((box) => ({ box }))) })) {
      expect(picture.width * picture.height).toBeLessThanOrEqual(8e6);
      expect(await picture.decode(picture)).toHaveLength(3 * picture.width * picture.height);
    }
  });
});

describe("a page's text", () => {
  test("has its lines, accents and hyphens", async () => {
    const pdf = open(pdfOf(["Caf\xe9 (two)\nTotal 9.50", "An inter-\nnational order"]));
    expect(await pdf.pageCount()).toBe(2);
    expect(await pdf.text(0)).toBe("Café (two)\nTotal 9.50");
    expect(await pdf.text(1)).toBe("An inter-\nnational order");
  });

  test("leaves out what is cropped away, on a turned page too", async () => {
    const content = `${printed("Kept\nas well")} ${printed("Cropped", { y: 100 })}`;
    for (const rotation of [0, 90, 180, 270]) {
      const entries = `/CropBox [0 400 612 792] /Rotate ${rotation}`;
      expect(await open(pdfOf([{ content, entries }])).text(0)).toBe("Kept\nas well");
    }
  });

  test("is in order when it is printed sideways or upside down, and the page is not left turned", async () => {
    for (const turn of ["0 1 -1 0 800 0", "-1 0 0 -1 800 800", "0 -1 1 0 0 800"]) {
      const pdf = open(
        pdfOf([{ box: [800, 801], content: `${turn} cm ${printed("First\nSecond\nThird")}` }]),
      );
      expect(await pdf.text(0)).toBe("First\nSecond\nThird");
      expect(await pdf.picture(0)).toMatchObject({ width: 2222, height: 2225 });
    }
  });

  test("has what was typed into its form and onto it", async () => {
    const widget = "/Subtype /Widget /Rect [72 600 300 620]";
    const annotations = [
      `${widget} /FT /Tx /T (f1) /TU (Shop) /V (Corner Shop)`,
      `${widget} /FT /Tx /T (total) /V (9.50)`,
      `${widget} /FT /Tx /T (empty)`,
      `${widget} /FT /Tx /T (hidden) /V (x) /F 2`,
      `${widget} /FT /Tx /T (password) /V (x) /Ff 8192`,
      "/Subtype /FreeText /Rect [72 500 300 520] /Contents (Paid in cash) /DA (/F1 12 Tf)",
    ];
    expect(await open(pdfOf([{ content: printed("Claim"), annotations }])).text(0)).toBe(
      "Claim\nShop: Corner Shop\ntotal: 9.50\nPaid in cash",
    );
  });
});

describe("a file that cannot be read", () => {
  const sound = pdfOf(["One", "Two"]);

  test("needs a password, unless it only forbids printing and copying", async () => {
    await expect(open(pdfOf(["Secret"], { password: "word" })).pageCount()).rejects.toMatchObject(
      refusal("encrypted_file", "no password"),
    );
    expect(await open(pdfOf(["Statement"], { password: "" })).text(0)).toBe("Statement");
  });

  test("is cut off, wherever that happened", async () => {
    for (let length = 9; length < sound.indexOf("startxref"); length += 37)
      await expect(open(sound.subarray(0, length)).pageCount()).rejects.toMatchObject(
        refusal("invalid_image", "cut off"),
      );
  });

  test("is read all the same if it only has bytes before or after it, or a wrong table", async () => {
    const wrongTable = Buffer.from(
      sound.toString("latin1").replace(/startxref\n\d+/, "startxref\n7"),
      "latin1",
    );
    for (const parts of [[Buffer.from("\r\n\r\n"), sound], [sound, Buffer.alloc(2000)], [wrongTable]])
      expect(await open(Buffer.concat(parts)).text(1)).toBe("Two");
  });

  test("fails only the page that is missing", async () => {
    const pdf = open(Buffer.from(sound.toString("latin1").replace("7 0 R]", "9 0 R]"), "latin1"));
    await expect(pdf.text(1)).rejects.toMatchObject(refusal("invalid_image", "Page 2"));
    expect(await pdf.text(0)).toBe("One");
  });

  test("is an XFA form, or has too many pages", async () => {
    const xfa = pdfOf(["Please wait..."], {
      catalog: "/NeedsRendering true /AcroForm << /Fields [] /XFA [] >>",
    });
    await expect(open(xfa).pageCount()).rejects.toMatchObject(refusal("invalid_image", "XFA"));
    await expect(pdfPictures({ read: async () => sound }, 1)).rejects.toMatchObject(
      refusal("too_many_images", "2 pages"),
    );
  });

  test("unpacks past the limit on memory, and the next page is still read", async () => {
    const pdf = open(pdfOf([{ content: packed(Buffer.alloc(300 * 2 ** 20, " ")) }, "Two"]));
    await expect(pdf.text(0)).rejects.toMatchObject(refusal("image_too_large", "of memory"));
    expect(await pdf.text(1)).toBe("Two");
  });

  test("would take hours to draw, and the next page is still read", async () => {
    const content = pdfOf([
      {
        content: "/Veil Do ".repeat(300),
        objects: { Veil: stream("0 0 612 792 re f ".repeat(300), "/Subtype /Form /BBox [0 0 612 792]") },
      },
      "Two",
    ]);
    const hurried = await open(content).picture(0);
    await expect((await open(content, 2000).picture(0)).decode(hurried)).rejects.toMatchObject(
      refusal("image_too_large", "over 2 s"),
    );
    expect(await open(content).text(1)).toBe("Two");
  });

  test("gives a page or a refusal, whichever bytes are changed", async () => {
    const field = "/Subtype /Widget /FT /Tx /T (a) /V (b) /Rect [0 0 50 20]";
    const original = pdfOf([{ content: printed("Text"), annotations: [field] }, CORNERS]);
    const changes = fc.array(fc.tuple(fc.nat(original.length - 1), fc.nat(255)), {
      minLength: 1,
      maxLength: 12,
    });
    const property = fc.asyncProperty(changes, async (changed) => {
      const content = Buffer.from(original);
      for (const [at, value] of changed) content[at] = value;
      try {
        await open(content).text(0);
        for (const picture of await pdfPictures({ read: async () => content }))
          expect(await picture.decode({ width: 20, height: 20 })).toHaveLength(1200);
      } catch (error) {
        expect(error).toMatchObject({ status: 400 });
      }
    });
    await fc.assert(property, { seed: 32, numRuns: 300 });
  });
});

describe("damage to a part of a page", () => {
  const dice = new Dice(1);
  const SIZE = { width: 200, height: 200 };
  const noise = Buffer.from(Array.from({ length: 3 * 200 * 200 }, () => dice.int(0, 255)));
  const lines = Array.from({ length: 3000 }, () => printed(`${dice.int(0, 1e9)}`, { y: dice.int(0, 700) }));
  const deflated = deflateSync(lines.join("\n"));
  const jpegOf = (pixels, size = SIZE) =>
    sharp(pixels, { raw: { ...size, channels: 3 } })
      .jpeg()
      .toBuffer();

  const flatePage = (data) => ({ content: stream(data, "/Filter /FlateDecode") });
  const imagePage = (Scan) => ({ content: "612 0 0 792 0 0 cm /Scan Do", objects: { Scan } });
  const IMAGE = "/Subtype /Image /Width 200 /Height 200 /ColorSpace /DeviceRGB /BitsPerComponent 8";
  const STREAMS = {
    content: async () => [deflated, flatePage],
    "a lossless picture": async () => [
      deflateSync(noise),
      (data) => imagePage(stream(data, `${IMAGE} /Filter [/FlateDecode]`)),
    ],
    "a scan": async () => [await jpegOf(noise), (data) => scanned(data, SIZE)],
  };

  const inTextMode = (file) => Buffer.from(file.toString("latin1").replaceAll("\n", "\r\n"), "latin1");
  const DAMAGE = {
    "a zeroed block": (data, fileOf) => fileOf(Buffer.from(data).fill(0, 4096, 8192)),
    "its end missing": (data, fileOf) => fileOf(data.subarray(0, data.length >> 1)),
    "a transfer in text mode": (data, fileOf) => inTextMode(fileOf(data)),
  };

  const draw = async (pdf, page = 0) => (await pdf.picture(page)).decode({ width: 60, height: 60 });
  const damaged = (page) => refusal("invalid_image", `Page ${page} of the PDF is damaged in part`);

  describe.for(Object.keys(STREAMS))("in %s", (kind) => {
    test.for(Object.keys(DAMAGE))("by %s fails that page alone, each time", async (damage) => {
      const [data, pageOf] = await STREAMS[kind]();
      const fileOf = (bytes) => pdfOf([pageOf(bytes), "Two"]);
      await draw(open(fileOf(data)));
      const pdf = open(DAMAGE[damage](data, fileOf));
      await expect(pdf.text(0)).rejects.toMatchObject(damaged(1));
      await expect(draw(pdf)).rejects.toMatchObject(damaged(1));
      expect(await pdf.text(1)).toBe("Two");
    });
  });

  test("is found where zeros have replaced a whole object", async () => {
    const file = pdfOf(["One", imagePage(packed(noise, IMAGE)), "Three"]);
    const start = file.indexOf("7 0 obj");
    const pdf = open(file.fill(0, start, start + 4096));
    await expect(draw(pdf, 1)).rejects.toMatchObject(damaged(2));
    expect([await pdf.text(0), await pdf.text(2)]).toEqual(["One", "Three"]);
  });

  test("is not seen in a stream whose checksum is wrong or missing, or that has no last block", async () => {
    const whole = await draw(open(pdfOf([flatePage(deflated)])));
    const sloppy = [
      Buffer.from(deflated).fill(1, deflated.length - 4),
      deflated.subarray(0, -4),
      Buffer.concat([deflated, Buffer.from("\r\n")]),
      deflateSync(lines.join("\n"), { finishFlush: constants.Z_SYNC_FLUSH }),
    ];
    for (const data of sloppy) expect(await draw(open(pdfOf([flatePage(data)])))).toEqual(whole);
  });

  test("is not seen in zeros that are a picture, a wrong length, or a scan with no end mark", async () => {
    const size = { width: 1000, height: 1000 };
    const blank = await jpegOf(Buffer.alloc(3e6, 255), size);
    expect(blank.includes(Buffer.alloc(512))).toBe(true);
    const black = Buffer.alloc(noise.length);
    const tooShort = (data) =>
      Buffer.from(stream(data, IMAGE).toString("latin1").replace("120000", "1000"), "latin1");
    const pages = [
      scanned(blank, size),
      scanned((await jpegOf(noise)).subarray(0, -2), SIZE),
      imagePage(stream(black, IMAGE)),
      imagePage(tooShort(black)),
      imagePage(tooShort(Buffer.from(black).fill(1, black.length - 1))),
    ];
    for (const page of pages) expect(await draw(open(pdfOf([page])))).toHaveLength(3 * 60 * 60);
  });
});

test("an owner's call waits for one of another's, however many those are, and drawing goes before reading", async () => {
  const content = pdfOf(["One"]);
  const served = [];
  const pdfFor = (owner, name = owner) =>
    new Pdf({
      digest: name,
      owner,
      use(reader) {
        served.push(name);
        return reader(content);
      },
    });
  const picture = await pdfFor("bulk", "drawn").picture(0);
  served.length = 0;
  await Promise.all([
    ...Array.from({ length: 4 }, () => pdfFor("bulk").text(0)),
    picture.decode({ width: 10, height: 10 }),
    pdfFor("other").text(0),
  ]);
  expect(served).toEqual(["bulk", "other", "drawn", "bulk", "bulk", "bulk"]);
});
