// Lenient readers for JSON that programs write. A member that is missing, or of another kind, reads as empty.
import { JSON_NULL, type Json } from "./value.ts";

/** Returns null for a member that is absent, so that calls can be chained. */
export function at(object: Json, key: string): Json {
  return object.member(key) ?? JSON_NULL;
}

/** Returns a string or the spelling of a number, and nothing for any other member. */
export function textAt(object: Json, key: string): string {
  const value = at(object, key);
  return value.kind === "string" || value.kind === "number" ? value.text : "";
}

export function isTrueAt(object: Json, key: string): boolean {
  const value = at(object, key);
  return value.kind === "boolean" && value.text === "true";
}
