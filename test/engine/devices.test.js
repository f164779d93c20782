// The addon on the CPU.
import { testDevice } from "./device-suite.js";

testDevice(0);
