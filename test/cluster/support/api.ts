// The cluster as its operator sees it: kubectl and helm, run beside the control plane.
import type { TestNode } from "../../support/index.ts";
import { KUBECONFIG } from "./control-plane.ts";
import { PATIENCE_SECONDS } from "./eventually.ts";

const OPTIONS = { env: { KUBECONFIG, HOME: "/run/tmp", TMPDIR: "/run/tmp" }, timeoutMs: PATIENCE_SECONDS * 1000 };

export class Api {
  /** Where the commands run, and so where the files that they name have to be. */
  readonly host: TestNode;

  constructor(host: TestNode) {
    this.host = host;
  }

  /** A command that has to succeed; returns its stdout. */
  kubectl(...args: string[]) {
    return this.host.must(["kubectl", ...args], OPTIONS);
  }

  /** A command that may fail. */
  tryKubectl(...args: string[]) {
    return this.host.run(["kubectl", ...args], OPTIONS);
  }

  helm(...args: string[]) {
    return this.host.must(["helm", ...args], OPTIONS);
  }

  get(...args: string[]) {
    return JSON.parse(this.kubectl("get", "--output=json", ...args));
  }

  apply(...items: object[]) {
    const input = JSON.stringify({ apiVersion: "v1", kind: "List", items });
    this.host.must(["kubectl", "apply", "--filename=-"], { ...OPTIONS, input });
  }

  waitFor(condition: string, ...args: string[]) {
    this.kubectl("wait", `--for=${condition}`, `--timeout=${PATIENCE_SECONDS}s`, ...args);
  }

  /** The pods and what went wrong with them, for the report of a failure. */
  overview() {
    const listings = [
      ["nodes,pods", "--output=wide"],
      ["events", "--field-selector=type=Warning"],
    ];
    return listings
      .map((args) => this.tryKubectl("get", "--all-namespaces", "--request-timeout=20s", ...args))
      .map(({ stdout, stderr }) => stdout + stderr)
      .join("\n");
  }
}
