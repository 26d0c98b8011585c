import { isIP } from "node:net";
import fc from "fast-check";
import IPCIDR from "ip-cidr";
import { expect, test } from "vitest";
import { Address, parseAddress } from "../../src/ip/address.ts";
import { parsePrefix, Prefix } from "../../src/ip/prefix.ts";
import { Range } from "../../src/config/range.ts";
import { forAll } from "./support/property.ts";

const RUNS = 1000;

const valueOf = (address: Address) => BigInt(`0x${address.bytes.toString("hex")}`);

/** Runs of zeros and of ones are where spelling and carrying go wrong. */
function addresses(width: number) {
  const group = fc.oneof(fc.constant(0), fc.constant(0xffff), fc.nat(0xffff));
  return fc
    .array(group, { minLength: width / 2, maxLength: width / 2 })
    .map((groups) => new Address(Buffer.from(groups.flatMap((each) => [each >> 8, each & 0xff]))))
    .filter((address) => !/^::ffff:\w+:\w+$/.test(address.text));
}

function prefixes(width: number) {
  return fc.tuple(addresses(width), fc.nat(8 * width)).map(([address, length]) => new Prefix(address, length));
}

function boundsOf(prefix: Prefix) {
  return new IPCIDR(prefix.text).toRange({ type: "bigInteger" }).map((bound) => BigInt(String(bound)));
}

test.for([4, 16])("prefixes of %i bytes have the bounds and members that ip-cidr gives them", (width) => {
  forAll(fc.tuple(prefixes(width), prefixes(width)), RUNS, ([prefix, other]) => {
    const [first, last] = boundsOf(prefix);
    const [otherFirst, otherLast] = boundsOf(other);
    expect([valueOf(prefix.first()), valueOf(prefix.last())]).toEqual([first, last]);
    expect(parsePrefix(prefix.text)?.text).toBe(prefix.text);
    for (const address of [other.address, prefix.first(), prefix.first().previous(), prefix.last().next()]) {
      expect(prefix.contains(address)).toBe(first <= valueOf(address) && valueOf(address) <= last);
    }
    expect(prefix.overlaps(other)).toBe(first <= otherLast && otherFirst <= last);
    expect(prefix.covers(other)).toBe(first <= otherFirst && otherLast <= last);
    const range = new Range(prefix, prefix.first(), prefix.last(), prefix.first());
    if (prefix.hostBits() < 53) expect(range.capacity()).toBe(Number(last - first));
  });
});

test.for([4, 16])("addresses of %i bytes step and compare as numbers do", (width) => {
  const size = 1n << BigInt(8 * width);
  forAll(fc.tuple(addresses(width), addresses(width)), RUNS, ([address, other]) => {
    expect(valueOf(address.next())).toBe((valueOf(address) + 1n) % size);
    expect(valueOf(address.previous())).toBe((valueOf(address) + size - 1n) % size);
    expect(Math.sign(address.compare(other))).toBe(Math.sign(Number(valueOf(address) - valueOf(other))));
  });
});

test("an IPv6 address has the spelling of RFC 5952, and is read back from any other", () => {
  forAll(addresses(16), RUNS, (address) => {
    const longhand = address.bytes.toString("hex").match(/..../g)!.join(":");
    expect(`[${address.text}]`).toBe(new URL(`http://[${longhand}]`).hostname);
    const dotted = `${longhand.slice(0, 30)}${address.bytes.subarray(12).join(".")}`;
    for (const text of [address.text, longhand.toUpperCase(), dotted]) {
      expect(parseAddress(text)?.bytes).toEqual(address.bytes);
    }
  });
});

test("the same texts are addresses as for node:net", () => {
  const edit = fc.tuple(fc.nat(40), fc.nat(3), fc.constantFrom("", ":", "::", ".", "0", "256", "g", " ", "1.2.3.4"));
  forAll(fc.tuple(fc.oneof(fc.ipV4(), fc.ipV6()), edit), 5 * RUNS, ([valid, [at, dropped, inserted]]) => {
    const text = valid.slice(0, at) + inserted + valid.slice(at + dropped);
    expect(parseAddress(text) !== undefined, text).toBe(isIP(text) !== 0);
  });
});

test("an IPv4-mapped address is IPv4, and the families never contain each other", () => {
  expect(parsePrefix("::ffff:10.1.2.3/120")?.text).toBe("10.1.2.3/24");
  expect(parsePrefix("::/0")!.contains(parseAddress("10.1.2.3")!)).toBe(false);
  expect(parsePrefix("0.0.0.0/0")!.contains(parseAddress("::1")!)).toBe(false);
});

test.for(["10.0.0.0", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/8/8", "::/129", "::ffff:1.2.3.4/95"])(
  "%s is no prefix",
  (text) => expect(parsePrefix(text)).toBeUndefined(),
);
