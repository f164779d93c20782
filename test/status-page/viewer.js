// The status page in Chromium, as its tests look at it. Set PLATEAU_TEST_SCREENSHOTS to a folder to keep the pictures.
import { join } from "node:path";
import { expect } from "vitest";
import { SIZES } from "../support/browser.js";

/** `key` is the password, for a server that has keys. */
export async function openStatusPage(browser, url, key) {
  const page = await browser.newPage({
    viewport: SIZES.desktop,
    httpCredentials: key && { username: "", password: key },
  });
  page.setDefaultTimeout(60_000);
  const requests = [];
  const errors = [];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  // The browser logs every request that fails, and some tests stop the server.
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().includes("net::ERR_")) errors.push(message.text());
  });
  await page.goto(url);
  await page.getByRole("status").getByText("live").waitFor();

  /** Checks both sizes: `essentials` are on the first screen, and with every row open nothing is off its side. */
  async function expectReadable(name, essentials = []) {
    for (const [size, viewport] of Object.entries(SIZES)) {
      await page.setViewportSize(viewport);
      await page.evaluate(() => scrollTo(0, 0));
      for (const essential of essentials) {
        const { y, height } = await essential.boundingBox();
        expect(y + height, `${essential} on a ${size}`).toBeLessThanOrEqual(viewport.height);
      }
      const folder = process.env.PLATEAU_TEST_SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${name}-${size}.png`), fullPage: true });
      expect(await page.evaluate(textsOutOfSight), size).toEqual([]);
    }
    await page.setViewportSize(SIZES.desktop);
    expect(errors).toEqual([]);
    expect(requests.filter((each) => !each.startsWith(`${url}/`))).toEqual([]);
  }

  return {
    page,
    expectReadable,
    alert: (text) => page.getByRole("alert").filter({ hasText: text }),
    answer: (question) => page.getByRole("link", { name: question }).locator("strong"),
    /** The row of a section that has `text` in its line. */
    row: (sectionId, text) =>
      page.locator(`#${sectionId} > .card > details`, { has: page.locator("> summary", { hasText: text }) }),
  };
}

/** Runs in the browser. Only a row's note may be cut short, since the row opens to the whole of it. */
function textsOutOfSight() {
  const closed = document.querySelectorAll("details:not([open])");
  for (const row of closed) row.open = true;
  const outOfSight = [...document.querySelectorAll("body *:not(.note, .tick)")].filter((node) => {
    const { left, right } = node.getBoundingClientRect();
    const overflows = node instanceof HTMLElement && node.scrollWidth > node.clientWidth;
    return left < 0 || right > innerWidth || overflows;
  });
  for (const row of closed) row.open = false;
  return outOfSight.map((node) => `${node.localName}: ${node.textContent}`);
}

export const open = (row) => row.locator("> summary").click();

/** Waits until `locator` has all of this text. */
export const shows = (locator, text) => locator.filter({ hasText: text }).waitFor();

/** For each chart under `locator`: its caption, the labels of its scale, and whether its line stays under its limit. */
export function chartsIn(locator) {
  return locator.getByRole("figure").evaluateAll((figures) =>
    figures.map((figure) => {
      const limitY = figure.querySelector(".limit").y1.baseVal.value;
      const { points } = figure.querySelector(".line");
      return {
        caption: figure.querySelector("figcaption").textContent,
        scale: [...figure.querySelectorAll(".tick")].map((tick) => tick.textContent),
        isUnderLimit: points.length > 1 && [...points].every(({ y }) => y > limitY),
      };
    }),
  );
}
