// Ajv, as the judge of what fits a schema.
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { expect } from "vitest";

const ajv = addFormats(
  new Ajv({ strict: false, logger: false, ownProperties: true, code: { optimize: false } }),
);

export function validatorOf(schema) {
  const validate = ajv.compile(schema);
  ajv.removeSchema();
  return validate;
}

export function expectValid(schema, ...texts) {
  const validate = validatorOf(schema);
  for (const text of texts) {
    expect(validate(JSON.parse(text)), `${text} under ${JSON.stringify(schema)}`).toBe(true);
  }
}
