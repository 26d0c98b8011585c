// What pods need of their network, with all our plugins beside each mode of kube-proxy, also after a reboot.
import { describe, expect, test } from "vitest";
import { leases, leftovers, nftRuleset } from "../support/index.ts";
import { useCluster } from "./support/cluster.ts";
import { API_SERVICE } from "./support/control-plane.ts";
import { applyComponent, rebootNode } from "./support/flannel.ts";
import {
  expectAnswer,
  expectConnected,
  makersOf,
  podOnEachNode,
  POD_PORTS,
  startPods,
  whenRunning,
  type RunningPod,
} from "./support/pods.ts";
import { onNode } from "./support/tool.ts";

describe.for([
  { proxyMode: "iptables", itsRules: /chain KUBE-SVC-/ },
  { proxyMode: "nftables", itsRules: /table ip kube-proxy/ },
] as const)("with kube-proxy in $proxyMode mode", ({ proxyMode, itsRules }) => {
  let pods: RunningPod[];
  /** The address of a Service for each pod, by the pod's name. That pod is its only endpoint. */
  const services = new Map<string, string>();

  const cluster = useCluster({ proxyMode }, async () => {
    applyComponent(cluster);
    pods = await startPods(cluster, podOnEachNode(cluster, "web"));
    for (const { name } of pods) {
      cluster.api.kubectl("expose", "pod", name, `--port=${POD_PORTS.http}`);
      services.set(name, cluster.api.get("service", name).spec.clusterIP);
    }
  });

  function expectServiceAnswers(pod: RunningPod, from: RunningPod) {
    expectAnswer(pod, from.sandbox, services.get(pod.name)!);
  }

  function expectSound() {
    for (const node of cluster.nodes) {
      expect(onNode(node, ["doctor"])).toMatchObject({ ok: true, findings: [] });
      expect(onNode(node, ["probe", "--target", API_SERVICE])).toMatchObject({ ok: true, untried: [] });
    }
  }

  test("pods answer across nodes, and on their host ports from outside", () => {
    for (const pod of pods) expect(makersOf(pod)).toEqual({ interface: "ours", hostPorts: "ours" });
    expectConnected(cluster, pods);
  });

  test("a host port answers its node, its own pod, and a pod on the other node", () => {
    const [pod, other] = pods;
    for (const from of [pod.node.host, pod.sandbox, other.sandbox]) {
      expectAnswer(pod, from, pod.node.address, pod.hostPorts.http);
    }
  });

  test("a Service answers a pod on the other node, and both nodes", () => {
    const [pod, other] = pods;
    expectServiceAnswers(pod, other);
    for (const { host } of cluster.nodes) {
      expectAnswer(pod, host, services.get(pod.name)!);
      expect(nftRuleset(host)).toMatch(itsRules);
    }
  });

  test("a pod reaches itself through its Service, which takes hairpin", () => {
    for (const pod of pods) expectServiceAnswers(pod, pod);
  });

  test("doctor and probe find nothing wrong", expectSound);

  test("after a reboot the node's pod is back, and nothing is left of its old sandbox", async () => {
    const [before, other] = pods;
    const { node } = before;

    await rebootNode(cluster, node);

    const after = await whenRunning(cluster, before);
    expect(after.sandbox.id).not.toBe(before.sandbox.id);
    expect(Object.keys(leases(node.host))).toEqual([after.address]);
    expect(leftovers(node.host, before.sandbox)).toEqual([]);
    pods = [after, other];
    expectConnected(cluster, pods);
    for (const from of pods) for (const pod of pods) expectServiceAnswers(pod, from);
    expectSound();
  });
});
