// One input's NaN on Mesa's software device.
import { testEncoderNan } from "../../engine/nan-suite.js";

testEncoderNan(1);
