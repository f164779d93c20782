// What the status page says of the fleet: its memory, and workers and servers that drain, die or stop.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { SMALL_ENGINE } from "../batch/command.js";
import { batchesAt } from "../batch/hosted.js";
import { markedRows } from "../batch/witness.js";
import { startBrowser } from "../support/browser.js";
import { bullmqAt } from "../support/bullmq.js";
import { tokens } from "../support/jobs.js";
import { generatedModel } from "../support/models.js";
import { isAlive, until } from "../support/processes.js";
import { startFleet } from "../support/service.js";
import { chartsIn, openStatusPage, shows } from "./viewer.js";

let fleet, browser, viewer, model;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: [...SMALL_ENGINE, "--queue", "mine", "--drain-timeout", "10m"] });
  browser = await startBrowser();
  viewer = await openStatusPage(browser, fleet.url);
  model = viewer.page.getByRole("region", { name: "Models" });
});
afterAll(async () => {
  await browser?.close();
  await fleet?.stop();
});

const firstWorker = async () => (await fleet.call("GET", "/v1/workers")).body.data[0];

// These are the steps of one story, and each looks at what the steps before it left.
describe("from a healthy fleet to a stopped one", { shuffle: false }, () => {
  test("every process has a chart of its memory under its limit, and the KV band has a scale", async () => {
    const { page } = viewer;
    await shows(page.locator("#processes"), /API.*Worker.*Redis/);
    const underPlan = { caption: expect.stringMatching(/^Resident: peak .* plan /), isUnderLimit: true };
    expect(await chartsIn(page.locator("#processes"))).toMatchObject([underPlan, underPlan, underPlan]);
    expect(await chartsIn(page.locator("#engines"))).toMatchObject([
      { caption: expect.stringMatching(/^Resident: peak \S+ MiB ceiling \S+ MiB$/), isUnderLimit: true },
      { caption: "KV in use: peak 0 tokens pool 4,096 tokens", scale: ["0", "4,096"] },
    ]);
  });

  test("it warns while two workers serve different weights, and a worker that stops has not died", async () => {
    const other = await fleet.addWorker(["--model", await generatedModel({ name: "tiny", seed: 77 })]);
    await viewer.alert(/Workers serve different weights as tiny\. They are fp_\w+, fp_/).waitFor();
    await shows(model, "2 workers ready");
    await other.stop();
    await shows(model, /tiny1 worker ready(?!1)/);
    expect(await viewer.page.locator("#alerts").getByRole("alert").allTextContents()).toEqual([]);
  });

  test("the first screen says that the only worker drains", async () => {
    // A job in a stopped engine keeps the worker from ending.
    const { engine_pid } = await firstWorker();
    process.kill(engine_pid, "SIGSTOP");
    onTestFinished(() => isAlive(engine_pid) && process.kill(engine_pid, "SIGCONT"));
    await fleet.submit(tokens(1));
    await until(async () => (await fleet.call("GET", "/status/fleet")).body.queues[0].counts.active === 1);
    fleet.workers[0].kill("SIGTERM");
    const alerts = [viewer.alert("1 worker of tiny is draining."), viewer.alert("No worker serves tiny.")];
    for (const alert of alerts) await alert.waitFor();
    await shows(model, "1 worker draining");
    await viewer.expectReadable("draining", [...alerts, model]);
  });

  test("the first screen says that a killed worker has died, and that work waits for it", async () => {
    const [worker] = fleet.workers;
    await worker.exited;
    await worker.restart();
    await shows(model, "1 worker ready");
    await worker.kill();
    const death = viewer.alert(`A worker of tiny has died. It was process ${worker.pid} on `);
    await death.waitFor();
    await shows(model, "no worker");

    await bullmqAt(fleet.redisUrl)
      .queue("mine")
      .add("complete", { url: "/v1/completions", body: tokens(1) });
    const batch = await batchesAt(fleet.url).create(markedRows(5));
    const unserved = viewer.alert("No worker serves tiny. Requests are waiting");
    await unserved.waitFor();
    await viewer.alert("No worker takes from bull:mine.").waitFor();
    await shows(viewer.row("batches", batch.id), "0 of 5 rows · end unknown");
    await shows(viewer.answer("Batches end in"), "Unknown");
    await shows(viewer.page.getByRole("link", { name: "Backlog" }), "5 batch rows · 1 in your queues");
    await shows(viewer.page.getByRole("link", { name: "Longest wait" }), "waits in bull:mine");
    await viewer.expectReadable("dead", [death, unserved, model, viewer.page.locator("#answers")]);
  });

  test("it says when another worker has taken the dead one's place", async () => {
    await fleet.workers[0].restart();
    await viewer.alert(/has died.* Another has started since/).waitFor();
    await shows(viewer.answer("Backlog"), "None");
    expect(await viewer.page.locator("#alerts").getByRole("alert").count()).toBe(1);
  });

  test("it says when the server hangs, and is live again when the server is", async () => {
    const alert = viewer.alert("The server is not answering.");
    fleet.api.pause();
    await alert.waitFor();
    fleet.api.resume();
    await alert.waitFor({ state: "detached" });
    await shows(viewer.page.getByRole("status"), "live");
  });

  test("a stopped server is said on any screen of the page, which keeps its last reading", async () => {
    const { page } = viewer;
    await fleet.api.stop();
    const alert = viewer.alert(/The server has stopped.* This page shows how things stood at \d/);
    await alert.waitFor();
    await shows(page.getByRole("status"), "out of date");
    await shows(page.locator("#batches"), "5 of 5 rows");
    expect(await page.title()).toBe("Plateau (out of date)");
    await viewer.expectReadable("stopped", [alert]);
    await page.locator("#usage").scrollIntoViewIfNeeded();
    expect((await alert.boundingBox()).y).toBeGreaterThanOrEqual(0);

    await fleet.api.restart();
    await shows(page.getByRole("status"), "live");
  });

  test("an answer that the page cannot draw does not leave it live", async () => {
    const { page } = viewer;
    await page.route("**/status/fleet", (route) => route.fulfill({ json: {} }));
    await viewer.alert("needs a reload").waitFor();
    await page.unrouteAll();
    await shows(page.getByRole("status"), "live");
  });

  test("it says when the server has lost Redis", async () => {
    await fleet.redis.kill();
    await viewer.alert(/The server cannot read its status\..* Redis/).waitFor();
    // The worker could not leave a Redis that is gone, and would wait out its drain.
    await fleet.workers[0].kill();
  });
});
