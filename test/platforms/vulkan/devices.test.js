// The addon on Mesa's software device.
import { describe } from "vitest";
import { testDevice } from "../../engine/device-suite.js";

describe("on a Vulkan device", () => testDevice(1));
describe("on two Vulkan devices", () => testDevice(2));
