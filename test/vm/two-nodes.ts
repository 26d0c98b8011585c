// The daemon and the plugin together: two nodes, a tunnel between them, and a pod on each.
import { expect } from "vitest";
import { STOCK_CONFIG } from "../../testbed/network.ts";
import type { Pod } from "../../testbed/throwaway-node.ts";
import {
  configOf,
  eventually,
  expectReach,
  type Lan,
  type LanNode,
  linkOf,
  SERVER,
  SERVER_V6,
  startAll,
} from "../daemon/support/index.ts";

const PLUGINS = "/opt/cni/bin";
const CONFIG = { ...STOCK_CONFIG, cniVersion: "1.0.0" };

function callPlugin(node: LanNode, verb: string, pod: Pod, prevResult?: object) {
  const env = { CNI_COMMAND: verb, CNI_CONTAINERID: pod.id, CNI_NETNS: pod.netns, CNI_IFNAME: "eth0" };
  const input = JSON.stringify({ ...CONFIG, prevResult });
  return node.must([`${PLUGINS}/flannel`], { env: { ...env, CNI_PATH: PLUGINS }, input });
}

export async function expectPodsTalkThroughTunnel(lan: Lan, plugin: string, daemon: string) {
  const nodes = [await lan.addNode(), await lan.addNode()];
  await startAll(nodes, { binary: daemon, args: ["--ip-masq"], config: configOf("vxlan", {}, "dual") });

  const pods = nodes.map((node) => {
    expect(linkOf(node, "flannel.1").linkinfo.info_kind).toBe("vxlan");
    node.must(["ln", "-sf", plugin, `${PLUGINS}/flannel`]);
    const pod = node.pod();
    const result = JSON.parse(callPlugin(node, "ADD", pod));
    const addresses: string[] = result.ips.map(({ address }) => address.split("/")[0]);
    expect(addresses).toEqual([`10.244.${node.number}.2`, `fd00:10:244:${node.number}::2`]);
    return Object.assign(pod, { node, result, addresses, mtu: 1430 });
  });

  await expectReach(pods[0], pods[1]);
  await expectReach(pods[1], pods[0]);
  // The switch has no route to the pods, so it can only answer what is masqueraded.
  for (const server of [SERVER, SERVER_V6]) await eventually(() => pods[0].must(["ping", "-c1", "-W1", server]));

  for (const pod of pods) {
    callPlugin(pod.node, "CHECK", pod, pod.result);
    callPlugin(pod.node, "DEL", pod);
    expect(JSON.parse(pod.node.must(["ip", "-j", "link", "show", "master", "cni0"]))).toEqual([]);
    expect(pod.node.list("/var/lib/cni/networks/cbr0").filter((name) => pod.addresses.includes(name))).toEqual([]);
  }
}
