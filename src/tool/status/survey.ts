// Asks the API for the Nodes, and then for the pods whose daemons have reported. Both lists are streamed, so only a few
// fields of each node are held.
import { type ApiAccess, serverUrlOf } from "../../cluster/api-access.ts";
import { type ApiCall, ApiClient, remedyFor } from "../../cluster/api-client.ts";
import { type CallResult, readerOf } from "../../cluster/json-call.ts";
import { nameOf, type NodeFormat } from "../../cluster/node-object.ts";
import { LIST_KEYS, listPages } from "../../cluster/paged-list.ts";
import { excerpt, quoted } from "../../cni/messages.ts";
import { at, textAt } from "../../json/members.ts";
import type { Json } from "../../json/value.ts";
import { distinctNonEmpty } from "../../node/wording.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { judgeNode, type NodeStatus } from "./node-status.ts";

const TIMEOUT_MS = 30000;
/** Nodes name the namespaces, so their number needs a bound. */
const MAX_NAMESPACES = 8;
const POD_KEYS =
  "name deletionTimestamp spec nodeName status containerStatuses state running waiting terminated reason";

const RIGHTS = "ask for the right to list them";
const WAY =
  'check that "kubectl get nodes" works here; behind a proxy, run "kubectl proxy" and give its URL to --server';

function namespaceOf({ pod }: NodeStatus): string {
  return pod.split("/")[0] ?? "";
}

/** Says why a pod's daemon may not be at work, or nothing. */
function faultOfPod(pod: Json): string {
  if (textAt(at(pod, "metadata"), "deletionTimestamp") !== "") return "its daemon's pod is being deleted";
  const containers = at(at(pod, "status"), "containerStatuses").items;
  if (containers.length === 0) return "its daemon's pod has not started";
  for (const container of containers) {
    const state = at(container, "state");
    if (state.member("running") !== undefined) continue;
    const reason = textAt(at(state, "waiting"), "reason") || textAt(at(state, "terminated"), "reason") || "stopped";
    return `its daemon's pod is not running: ${excerpt(reason)}`;
  }
  return "";
}

export class Survey {
  readonly url: string;
  /** Sorted by name, once the survey has ended. */
  readonly nodes: NodeStatus[] = [];
  /** What could not be checked. */
  readonly warnings: string[] = [];
  readonly #call: ApiCall;
  readonly #format: NodeFormat;
  readonly #onEnd: (survey: Survey, failure: string) => void;

  /** `onEnd` receives why there is no list of Nodes, or nothing. */
  constructor(
    loop: EventLoop,
    access: ApiAccess,
    format: NodeFormat,
    onEnd: (survey: Survey, failure: string) => void,
  ) {
    const client = new ApiClient(loop, serverUrlOf(access), access.credentials, TIMEOUT_MS);
    this.url = client.url.text;
    this.#call = (request, reader, onCallEnd) => client.call(request, reader, onCallEnd);
    this.#format = format;
    this.#onEnd = onEnd;
  }

  start(): void {
    const reader = readerOf(this.#format.selection(2), (node) => void this.nodes.push(judgeNode(node, this.#format)));
    listPages(this.#call, "/nodes", "", reader, (result, version) => {
      if (version === "") return this.#onEnd(this, this.#explain("the Nodes", result));
      this.nodes.sort((a, b) => (a.name < b.name ? -1 : 1));
      const namespaces: string[] = [];
      for (const node of this.nodes) namespaces.push(namespaceOf(node));
      const named = distinctNonEmpty(namespaces);
      if (named.length > MAX_NAMESPACES) this.warnings.push("the daemons name too many namespaces to check all pods");
      this.#checkPods(named.slice(0, MAX_NAMESPACES));
    });
  }

  #explain(what: string, result: CallResult): string {
    const failure = result.failure === "" ? "the answer is no list" : result.failure;
    return `cannot list ${what} at ${this.url}: ${failure}; ${remedyFor(result, RIGHTS, WAY)}`;
  }

  /** Takes the first namespace, and goes on with the others. */
  #checkPods(namespaces: readonly string[]): void {
    const namespace = namespaces[0];
    if (namespace === undefined) return this.#onEnd(this, "");
    const faults = new Map<string, string>();
    const keys = new Set<string>(`${LIST_KEYS} ${POD_KEYS}`.split(" "));
    const reader = readerOf({ keys, itemDepth: 2 }, (pod) => {
      faults.set(`${namespace}/${nameOf(pod)} ${textAt(at(pod, "spec"), "nodeName")}`, faultOfPod(pod));
    });
    listPages(this.#call, `/namespaces/${encodeURIComponent(namespace)}/pods`, "", reader, (result, version) => {
      if (version === "") {
        const failure = this.#explain(`the pods of ${quoted(namespace)}`, result);
        this.warnings.push(`a daemon that has stopped would go unnoticed: ${failure}`);
      }
      for (const node of this.nodes) {
        if (version === "" || namespaceOf(node) !== namespace) continue;
        const fault = faults.get(`${node.pod} ${node.name}`) ?? "its daemon's pod is gone";
        if (fault !== "") node.overrule("unknown", fault);
      }
      this.#checkPods(namespaces.slice(1));
    });
  }
}
