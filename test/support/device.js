// The one setting from which tests and benchmarks take their device.
import { DEVICES } from "../../dist/plan/device/gpus.js";

export const TEST_DEVICES = DEVICES.filter((name) => name !== "auto");

export const DEVICE = process.env.PLATEAU_TEST_DEVICE || "cpu";
if (!TEST_DEVICES.includes(DEVICE)) {
  throw new Error(`PLATEAU_TEST_DEVICE is "${DEVICE}". It must be one of ${TEST_DEVICES.join(", ")}.`);
}

export const ON_GPU = DEVICE !== "cpu";

/** Matches what an engine on DEVICE calls its device, such as "CUDA0". */
export const DEVICE_NAME = new RegExp(`^${DEVICE === "metal" ? "MTL" : DEVICE}`, "i");
