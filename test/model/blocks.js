// Reads ggml's plain block types back, apart from the code that writes them.
import { HALF_VALUES } from "../../dist/model/gguf/floats.js";
import { tensorBytes } from "../../dist/model/gguf/format.js";

/** Each weight of some blocks, with the step between its block's codes and the offset of its block. */
export function* decode(bytes, type) {
  const blockBytes = tensorBytes({ type, shape: [32] });
  for (let at = 0; at < bytes.length; at += blockBytes) {
    const step = HALF_VALUES[bytes.readUInt16LE(at)];
    const offset = { Q4_0: -8 * step, Q4_1: HALF_VALUES[bytes.readUInt16LE(at + 2)], Q8_0: 0 }[type];
    const codes = bytes.subarray(at + (type === "Q4_1" ? 4 : 2));
    for (let index = 0; index < 32; index++) {
      const code = type === "Q8_0" ? codes.readInt8(index) : (codes[index % 16] >> (index < 16 ? 0 : 4)) & 15;
      yield { code, step, offset, weight: code * step + offset };
    }
  }
}
