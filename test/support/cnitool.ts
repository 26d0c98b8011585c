import type { Pod } from "../../testbed/throwaway-node.ts";
import { CNI_PATH, type TestNode } from "./node.ts";

export interface CnitoolOptions {
  ifname?: string;
  /** What the runtime offers to plugins that declare the capability, such as `portMappings`. */
  capabilities?: object;
  env?: Record<string, string>;
}

export function writeConflist(node: TestNode, conflist: { name: string }) {
  node.write(`/etc/cni/net.d/10-${conflist.name}.conflist`, JSON.stringify(conflist));
}

/** Runs a network of /etc/cni/net.d with the plugins in CNI_PATH. It has to succeed; `add` returns the result. */
export function cnitool(
  node: TestNode,
  verb: "add" | "check" | "del",
  network: string,
  pod: Pod,
  { ifname, capabilities, env }: CnitoolOptions = {},
) {
  const output = node.must(["cnitool", verb, network, pod.netns], {
    env: { CNI_PATH, CNI_IFNAME: ifname, CAP_ARGS: capabilities && JSON.stringify(capabilities), ...env },
  });
  return output === "" ? undefined : JSON.parse(output);
}
