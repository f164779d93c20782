// The destination policy as a pure function. Nothing here opens a socket or looks up a name.
import { urlToHttpOptions } from "node:url";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  literalAddressOf,
  parseNetwork,
  parseWebhookUrl,
  refusalOf,
} from "../../dist/webhook/destination.js";

const judge = (url, allowed = []) =>
  refusalOf(literalAddressOf(parseWebhookUrl(url)), allowed.map(parseNetwork));

const REFUSED_HOSTS = `127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 ①②⑦.0.0.1
  0 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.0.1 169.254.169.254 100.64.0.1 100.100.100.200 192.0.0.192
  198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 example.com@10.0.0.1 [::1] [::] [::ffff:127.0.0.1]
  [::ffff:a9fe:a9fe] [::127.0.0.1] [64:ff9b::10.0.0.1] [64:ff9b:1::1] [2002:7f00:1::] [2001::1] [fd00:ec2::254]
  [fe80::1] [fec0::1] [ff02::1]`.split(/\s+/);

describe("addresses", () => {
  test.each(REFUSED_HOSTS)("%s is refused, with the flag that would allow it", (host) => {
    const [, network] = /--webhook-allow (\S+)\.$/.exec(judge(`http://${host}/`));
    expect(judge(`http://${host}/`, [network])).toBeNull();
  });

  test.each(["8.8.8.8", "172.32.0.1", "[2606:4700::1]", "[::ffff:8.8.8.8]", "[64:ff9b::8.8.8.8]"])(
    "%s is public",
    (host) => expect(judge(`https://${host}/`)).toBeNull(),
  );

  test("an allowed network opens nothing beside it", () => {
    expect(judge("http://10.1.255.255/", ["10.1.0.0/16"])).toBeNull();
    expect(judge("http://10.2.0.0/", ["10.1.0.0/16"])).toMatch(/private/);
    expect(judge("http://[::1]/", ["127.0.0.0/8"])).toMatch(/loopback/);
  });

  test("every spelling of an IPv4 address gets the same verdict", () => {
    const byte = fc.nat(255);
    const first = fc.oneof(fc.constantFrom(0, 10, 100, 127, 169, 172, 192), byte);
    const sameVerdict = fc.property(fc.tuple(first, byte, byte, byte), (bytes) => {
      const number = Buffer.from(bytes).readUInt32BE();
      const dotted = bytes.join(".");
      const octal = bytes.map((each) => `0${each.toString(8)}`).join(".");
      const spellings = [
        number,
        `0x${number.toString(16)}`,
        octal,
        `[::ffff:${dotted}]`,
        `[64:ff9b::${dotted}]`,
      ];
      for (const host of spellings) expect(judge(`http://${host}/`)).toBe(judge(`http://${dotted}/`));
    });
    fc.assert(sameVerdict, { seed: 1, numRuns: 300 });
  });
});

describe("parsing", () => {
  test.each([
    "",
    "example.com/hook",
    "ftp://example.com",
    "file:///tmp/x",
    `https://a.example/${"x".repeat(2048)}`,
  ])("URL %# is a 400 that names the field", (text) => {
    expect(() => parseWebhookUrl(text)).toThrow(
      expect.objectContaining({ status: 400, param: "webhook_url" }),
    );
  });

  test.each(["ops:100%sure", "o%s:secret", "ops:50%effort", "ops:secret%"])(
    "the login %s, which no client could decode, is a 400 that says how to write it",
    (login) => {
      expect(() => parseWebhookUrl(`https://${login}@a.example/`)).toThrow(
        expect.objectContaining({
          status: 400,
          message: expect.stringMatching(/^webhook_url has a % .* as %25\.$/),
        }),
      );
    },
  );

  test("Node can send to any URL that is accepted, whatever its login", () => {
    const login = fc.string({ unit: fc.constantFrom(..."%%%25c3a9efé:@ ") });
    const usable = fc.property(login, (text) => {
      let url;
      try {
        url = parseWebhookUrl(`https://${text}@a.example/`);
      } catch (error) {
        return error.status === 400;
      }
      return urlToHttpOptions(url).hostname === "a.example";
    });
    fc.assert(usable, { seed: 1, numRuns: 1000 });
  });

  test.each(["10/8", "010.0.0.0/8", "10.0.0.0/33", "localhost", ""])("%j is not a network", (text) => {
    expect(() => parseNetwork(text)).toThrow(/is not a network/);
  });

  test("any text is a network or a clear error", () => {
    const text = fc.string({ unit: fc.constantFrom(..."0123456789af.:/%x ") });
    const clear = fc.property(text, (each) => {
      try {
        refusalOf("10.0.0.1", [parseNetwork(each)]);
      } catch (error) {
        expect(error.message).toMatch(/is not a network/);
      }
    });
    fc.assert(clear, { seed: 1, numRuns: 1000 });
  });
});
