// Writes to a Node through nodes/status, the only write that flannel's role allows. That also takes annotations.
import { type CallResult, readerOf } from "../../../cluster/json-call.ts";
import { nameOf, type NodeFormat } from "../../../cluster/node-object.ts";
import type { Json } from "../../../json/value.ts";
import type { KubernetesApi } from "./api.ts";

export function nodePath(name: string): string {
  return `/nodes/${encodeURIComponent(name)}`;
}

/**
 * `onEnd` receives the failure as worded for the log, or nothing. OpenYurt's cache answers a write with success and the
 * Node as it was, so a write counts only if `holdsIt` finds it in the answer.
 */
export function patchNode(
  api: KubernetesApi,
  format: NodeFormat,
  name: string,
  patch: string,
  holdsIt: (node: Json) => boolean,
  onEnd: (result: CallResult, failure: string) => void,
): void {
  const reader = readerOf(format.selection(0), (_item) => {});
  api.call({ path: `${nodePath(name)}/status`, patch, streamMs: 0 }, reader, (result) => {
    if (result.failure !== "") onEnd(result, api.explain(result));
    else if (nameOf(result.document) === name && holdsIt(result.document)) onEnd(result, "");
    else onEnd(result, `${api.url.text} ignores the write, as a proxy does without its cloud; it is tried again`);
  });
}
