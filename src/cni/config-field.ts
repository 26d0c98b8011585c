// Typed access to a config's options.
import { type Address, parseAddress } from "../ip/address.ts";
import { parseDecimal } from "../ip/digits.ts";
import { parsePrefix, type Prefix } from "../ip/prefix.ts";
import { type Json, JSON_NULL, jsonObject } from "../json/value.ts";
import { hasInvalidCharacters } from "../sys/outside-text.ts";
import { CniError, INVALID_CONFIG } from "./errors.ts";
import { excerpt, quoted } from "./messages.ts";

const UINT64_MAX = "18446744073709551615";

export function equalsIgnoringCase(a: string, b: string): boolean {
  return a.toLowerCase() === b.toLowerCase();
}

function describe(value: Json): string {
  if (value.kind === "list") return "a list";
  if (value.kind === "object") return "an object";
  return value.kind === "string" ? `the string ${quoted(value.text)}` : excerpt(value.text);
}

/**
 * A Field is one place in a config. As in Go, nothing is coerced, and an absent value reads as "", 0, false or empty.
 * Every error names the place.
 */
export class Field {
  readonly path: string;
  readonly value: Json;

  constructor(path: string, value: Json) {
    this.path = path;
    this.value = value;
  }

  isPresent(): boolean {
    return this.value.kind !== "null";
  }

  /** Returns the error for a value of the right type that cannot be used. */
  invalid(problem: string, remedy: string): CniError {
    return new CniError(INVALID_CONFIG, problem, `${this.path}: ${remedy}`);
  }

  #mustBe(expected: string): CniError {
    const problem = `failed to load netconf: ${this.path} must be ${expected}, but is ${describe(this.value)}`;
    return new CniError(INVALID_CONFIG, problem, `make ${this.path} ${expected}, or leave it out`);
  }

  object(): Json {
    if (!this.isPresent()) return jsonObject();
    if (this.value.kind !== "object") throw this.#mustBe("an object");
    return this.value;
  }

  get(name: string): Field {
    if (this.value.kind !== "object" && this.isPresent()) throw this.#mustBe("an object");
    return this.peek(name);
  }

  /** Returns a member as `get` does, but treats a value that is no object as empty, and never throws. */
  peek(name: string): Field {
    return new Field(this.path === "" ? name : `${this.path}.${name}`, this.value.option(name) ?? JSON_NULL);
  }

  /** Returns the string if it is usable, or else `fallback`. Never throws, since DEL must survive a bad config. */
  stringOr(fallback: string): string {
    const text = this.value.text;
    return this.value.kind === "string" && text !== "" && !hasInvalidCharacters(text) ? text : fallback;
  }

  isTrue(): boolean {
    return this.value.kind === "boolean" && this.value.text === "true";
  }

  /** Visits a list's items one at a time, so that a long list need not be held. */
  forEachItem(visit: (item: Field) => void): void {
    if (this.isPresent() && this.value.kind !== "list") throw this.#mustBe("a list");
    let position = 0;
    this.value.forEachItem((item) => {
      const field = new Field(`${this.path}[${position++}]`, item);
      if (field.isPresent()) visit(field);
      else throw field.invalid(`failed to load netconf: ${field.path} is null`, "fill in this item, or remove it");
    });
  }

  items(): Field[] {
    const fields: Field[] = [];
    this.forEachItem((item) => void fields.push(item));
    return fields;
  }

  string(): string {
    if (!this.isPresent()) return "";
    if (this.value.kind !== "string") throw this.#mustBe("a string");
    if (hasInvalidCharacters(this.value.text)) throw this.#mustBe("valid UTF-8 without NUL");
    return this.value.text;
  }

  strings(): string[] {
    const texts: string[] = [];
    this.forEachItem((item) => void texts.push(item.string()));
    return texts;
  }

  boolean(): boolean {
    if (this.isPresent() && this.value.kind !== "boolean") throw this.#mustBe("true or false");
    return this.isTrue();
  }

  integer(min: number, max: number): number {
    if (!this.isPresent()) return 0;
    const negative = this.value.text.startsWith("-");
    const size = this.value.kind === "number" ? parseDecimal(this.value.text.slice(negative ? 1 : 0)) : -1;
    const number = negative ? 0 - size : size;
    if (size < 0 || number < min || number > max) throw this.#mustBe(`an integer from ${min} to ${max}`);
    return number;
  }

  anyInteger(): number {
    return this.integer(-Number.MAX_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
  }

  /** Values above 2^53 are rounded. */
  unsigned64(): number {
    if (!this.isPresent()) return 0;
    const text = this.value.text;
    const isWhole = this.value.kind === "number" && !["-", ".", "e", "E"].some((sign) => text.includes(sign));
    const fits = text.length < UINT64_MAX.length || (text.length === UINT64_MAX.length && text <= UINT64_MAX);
    if (!isWhole || !fits) throw this.#mustBe(`an integer from 0 to ${UINT64_MAX}`);
    return Number(text);
  }

  address(): Address | undefined {
    const text = this.string();
    const address = parseAddress(text);
    if (text === "" || address !== undefined) return address;
    throw this.invalid(`invalid IP address: ${excerpt(text)}`, "write an address such as 10.244.1.1 or fd00::1");
  }

  prefix(): Prefix {
    const text = this.string();
    const prefix = parsePrefix(text);
    if (prefix !== undefined) return prefix;
    const remedy = "write an address and a prefix length, such as 10.244.1.0/24 or fd00::/64";
    throw this.invalid(`invalid CIDR address: ${excerpt(text)}`, remedy);
  }
}
