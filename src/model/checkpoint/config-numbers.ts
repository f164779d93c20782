// The kinds of number that a checkpoint's configs hold.
import Type from "typebox";

export const Size = Type.Integer({ minimum: 1, maximum: 2 ** 31 });
export const Layers = Type.Integer({ minimum: 1, maximum: 512 });
export const Positive = Type.Number({ exclusiveMinimum: 0 });
