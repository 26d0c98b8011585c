// Reads a list of Kubernetes objects page by page. The objects pass through one at a time, and none is kept.
import { at, textAt } from "../json/members.ts";
import type { Json } from "../json/value.ts";
import { type ApiCall, getRequest } from "./api-client.ts";
import type { CallResult, JsonReader } from "./json-call.ts";

const PAGE_SIZE = 500;
/** A server that never stops offering another page is broken. */
const MAX_PAGES = 1000;

/** The members of a list that `listPages` needs its reader to select. */
export const LIST_KEYS = "items metadata continue resourceVersion";

/** Receives the last page's result, and the list's version, which is empty unless every page has come. */
export type ListEnd = (result: CallResult, version: string) => void;

export function versionOf(object: Json): string {
  return textAt(at(object, "metadata"), "resourceVersion");
}

/** `firstQuery` is added to the first request only. It is empty, or starts with "&". */
export function listPages(call: ApiCall, path: string, firstQuery: string, reader: JsonReader, onEnd: ListEnd): void {
  listFrom(call, `${path}?limit=${PAGE_SIZE}`, firstQuery, 1, reader, onEnd);
}

function listFrom(call: ApiCall, path: string, query: string, page: number, reader: JsonReader, onEnd: ListEnd): void {
  call(getRequest(path + query), reader, (result) => {
    const next = textAt(at(result.document, "metadata"), "continue");
    // Anything else with a status of 200, such as a proxy's `{}`, must not pass for an empty list.
    const isList = result.failure === "" && result.document.member("items") !== undefined && page <= MAX_PAGES;
    const version = isList ? versionOf(result.document) : "";
    if (version === "" || next === "") onEnd(result, version);
    else listFrom(call, path, `&continue=${encodeURIComponent(next)}`, page + 1, reader, onEnd);
  });
}
