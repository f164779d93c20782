// The status page's chart of GPU memory, from the report of a worker on the stub runtime.
import { expect, onTestFinished, test } from "vitest";
import { formatBytes } from "../../../assets/status/format.js";
import { SMALL_ENGINE } from "../../batch/command.js";
import { chartsIn, openStatusPage, shows } from "../../status-page/viewer.js";
import { startBrowser } from "../../support/browser.js";
import { cudaStubEnv } from "../../support/cuda-stub.js";
import { headsModel } from "../../support/models.js";
import { until } from "../../support/processes.js";
import { startFleet } from "../../support/service.js";

test("an engine on a GPU has a chart and a gauge of that GPU's memory", async () => {
  const workerFlags = [...SMALL_ENGINE, "--device", "cuda"];
  const fleet = await startFleet({ model: await headsModel(64), workerFlags, env: await cudaStubEnv() });
  onTestFinished(fleet.stop);
  const { device, gpu } = await until(async () => {
    const [{ device, memory }] = (await fleet.call("GET", "/v1/workers")).body.data;
    return memory.devices[0].buffer_bytes > 0 && { device, gpu: memory.devices[0] };
  });
  const browser = await startBrowser();
  onTestFinished(() => browser.close());
  const { page, expectReadable } = await openStatusPage(browser, fleet.url);

  const ceiling = formatBytes(gpu.ceiling_bytes);
  expect(await chartsIn(page.locator("#engines"))).toContainEqual({
    caption: `GPU buffers: peak ${formatBytes(gpu.buffer_bytes)} ceiling ${ceiling}`,
    scale: ["0 B", formatBytes(gpu.ceiling_bytes / 2), ceiling],
    isUnderLimit: true,
  });
  await shows(page.locator(".gauges"), `${gpu.name}${formatBytes(gpu.used_bytes)} of ${ceiling}`);
  await shows(page.locator("#models"), device);
  await expectReadable("gpu", [page.locator("#models")]);
});
