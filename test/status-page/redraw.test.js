// The status page goes on updating under a person's hands, and undoes nothing that they did.
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from "vitest";
import { startBrowser } from "../support/browser.js";
import { tokens } from "../support/jobs.js";
import { submitMany } from "../support/owners.js";
import { startFleet } from "../support/service.js";
import { open, openStatusPage, shows } from "./viewer.js";

const LISTED_JOBS = 12;

let fleet, browser, viewer, page, job, row;

beforeAll(async () => {
  fleet = await startFleet();
  // With no worker, a job stays as it is until a test changes it.
  await fleet.workers[0].stop();
  browser = await startBrowser();
});
beforeEach(async () => {
  job = await fleet.submit(tokens(1));
  viewer = await openStatusPage(browser, fleet.url);
  page = viewer.page;
  row = viewer.row("jobs", job.id);
});
afterEach(() => page.close());
afterAll(async () => {
  await browser?.close();
  await fleet?.stop();
});

/** Waits until the page has drawn them. */
async function addJobs(count) {
  await submitMany(fleet, count - 1, tokens(1));
  await viewer.row("jobs", (await fleet.submit(tokens(1))).id).waitFor();
}

const isOpen = () => row.evaluate((details) => details.open);
const cancel = () => fleet.call("POST", `/v1/jobs/${job.id}/cancel`);

test("an id that is selected with the mouse stays selected, while its row and its list update", async () => {
  const id = row.locator("summary code");
  await id.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await id.boundingBox();
  await page.mouse.move(x + 1, y + height / 2);
  await page.mouse.down();
  await page.mouse.move(x + width - 1, y + height / 2, { steps: 4 });
  await page.mouse.up();
  await addJobs(1);
  await cancel();
  await shows(row.locator("summary"), "cancelled");
  expect(await page.evaluate(() => getSelection().toString())).toBe(job.id);
});

test("an open job that newer ones push off the list still updates, and goes once it is left", async () => {
  await open(row);
  await addJobs(LISTED_JOBS);
  await cancel();
  await shows(row.locator("summary"), "cancelled");
  expect(await isOpen()).toBe(true);
  await open(row);
  await page.getByRole("heading", { name: "Recent jobs" }).click();
  await row.waitFor({ state: "detached" });
});

test("an open job that is deleted says that it is no longer listed", async () => {
  await open(row);
  await cancel();
  await fleet.call("DELETE", `/v1/jobs/${job.id}`);
  await shows(row, "This is no longer listed");
});

test.each([2, LISTED_JOBS])(
  "a click opens the row that was pressed, though %i jobs came meanwhile",
  async (count) => {
    await row.locator("summary").hover();
    await page.mouse.down();
    await addJobs(count);
    await page.mouse.up();
    expect(await isOpen()).toBe(true);
    expect(await page.locator("details[open]").count()).toBe(1);
  },
);

test("the keyboard leads from a count to its section, opens a row, and keeps its place", async () => {
  await page.getByRole("link", { name: "Failures" }).focus();
  await page.keyboard.press("Enter");
  expect(await page.locator(":target h2").textContent()).toBe("Failures in the last day");
  // Nothing has failed, so the next stop is the newest job.
  await page.keyboard.press("Tab");
  await addJobs(1);
  await page.keyboard.press("Enter");
  expect(await isOpen()).toBe(true);
});
