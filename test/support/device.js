// The one setting from which tests and benchmarks take their device.
import { DEVICES } from "../../dist/plan/options.js";

const CHOICES = DEVICES.filter((name) => name !== "auto");

export const DEVICE = process.env.PLATEAU_TEST_DEVICE || "cpu";
if (!CHOICES.includes(DEVICE)) {
  throw new Error(`PLATEAU_TEST_DEVICE is "${DEVICE}". It must be one of ${CHOICES.join(", ")}.`);
}

export const ON_GPU = DEVICE !== "cpu";
