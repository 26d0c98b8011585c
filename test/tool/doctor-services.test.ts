// What Kubernetes needs beyond pods that reach each other, beside the real kube-proxy. Packets confirm each verdict.
import { describe, expect, test } from "vitest";
import { iptablesRules } from "../support/rulesets.ts";
import { serve, sourceSeen } from "../support/index.ts";
import { clusterWithPods, runFix } from "./fixes.ts";
import { apiService, dnsService, startIdleKubelet } from "./kube-proxy.ts";
import { API, DNS, expectClosed, expectOpen, kubernetesCluster, listen, SSH } from "./kubernetes.ts";
import { expectHealthy, expectProblem, expectWarning, idsOf, setSysctl, tool, toolJson } from "./support.ts";

const statusOf = (report, name: string) => report.areas.find((area) => area.name === name)?.status;
const failuresOf = (probe) =>
  probe.results.filter(({ result }) => result !== "ok").map(({ kind, name }) => `${kind} ${name}`);

/** What ufw and most hand-written firewalls do. */
const CLOSED_INPUT = `iptables -P INPUT DROP; iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -p icmp -j ACCEPT
  iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT; iptables -A INPUT -p udp --dport 8472 -j ACCEPT`;

describe.for(["iptables-nft", "iptables-legacy", "nftables"] as const)("kube-proxy with %s", (mode) => {
  test("is sound, and then loses DNS's endpoints, a path to one, and its rules", async () => {
    const cluster = await kubernetesCluster(mode, { firewall: mode });
    const { one, pods } = cluster;
    startIdleKubelet(one, "--hostname-override", "Node-1");
    cluster.expectAllOpen();
    expectHealthy(one);
    const report = toolJson(one, "doctor");
    expect(report.paths.filter(({ verdict }) => verdict !== "open")).toEqual([]);
    const services = report.paths.filter(({ kind, from }) => kind === "service" && from === "10.244.1.2");
    expect(services.map(({ service, port, to }) => `${service} ${port} ${to}`).sort()).toEqual([
      "default/kubernetes 443/tcp 172.30.0.1",
      ...["tcp", "udp"].flatMap((protocol) =>
        ["10.244.1.3", "10.244.2.2"].map((to) => `kube-system/kube-dns 53/${protocol} ${to}`),
      ),
    ]);
    expect(statusOf(report, "services")).toBe("ok");
    const probe = toolJson(one, "probe");
    expect(failuresOf(probe)).toEqual([]);
    expect(probe.results.filter(({ kind }) => kind === "service")).toHaveLength(3);

    one.sh("nft 'table inet wall { chain through { type filter hook forward priority 0; udp dport 53 reject; }; }'");
    expectClosed(pods[0], DNS);
    expect(failuresOf(toolJson(one, "probe"))).toEqual(["service kube-system/kube-dns:53/udp"]);
    runFix(cluster, expectProblem(one, "forward-drop", ["to Services"]).fix);
    expectOpen(pods[0], DNS);
    expectHealthy(one);

    one.sh(mode === "nftables" ? "nft delete table ip kube-proxy" : `${mode} -t nat -F KUBE-SERVICES`);
    expectClosed(pods[0], API, DNS);
    expectProblem(one, "services-missing", ["-l k8s-app=kube-proxy --field-selector spec.nodeName=node-1"]);

    await cluster.restartKubeProxy([apiService("172.30.0.1"), dnsService()]);
    expectOpen(pods[0], API);
    expectClosed(pods[0], DNS);
    expectWarning(one, "service-unreachable", ["no ready endpoint", "kube-system/kube-dns"]);
  });
});

test("a node that answers pings, but whose firewall closes the API server's port", async () => {
  const cluster = await kubernetesCluster();
  const { one, two, pods } = cluster;
  one.sh(CLOSED_INPUT);
  expectClosed(pods[0], API);
  const { status, findings } = toolJson(one, "doctor");
  expect({ status, findings }).toMatchObject({
    status: 1,
    findings: [
      { id: "port-blocked", severity: "problem", summary: expect.stringContaining("6443") },
      { id: "port-blocked", severity: "warning", summary: expect.stringContaining("10250") },
    ],
  });
  expect(findings[0].evidence).toMatch(/to Services.*from other nodes to this one/);
  expect(failuresOf(toolJson(one, "probe"))).toEqual([
    "node-port 6443/tcp",
    "node-port 10250/tcp",
    "service default/kubernetes:443/tcp",
  ]);
  cluster.followFixes();
  cluster.expectAllOpen();
  for (const from of [pods[0], two]) expectClosed(from, `tcp 172.30.0.1 ${SSH}`);
  expect(tool(one, "doctor").stdout).toContain("closed to pods: 22/tcp");
});

test("an API server on another port or machine, and the kubelet that it calls", async () => {
  const cluster = await kubernetesCluster();
  const { one, two, pods } = cluster;
  await Promise.all([listen(one, 8443), listen(two, 6443)]);
  await cluster.restartKubeProxy([apiService("172.30.0.1", 8443)]);
  one.sh("iptables -A INPUT -p tcp --dport 8443 -j REJECT");
  expectClosed(pods[0], API);
  runFix(cluster, expectProblem(one, "port-blocked", ["8443", "the API server"]).fix);
  expectOpen(pods[0], API);
  expectOpen(two, "tcp 172.30.0.1 8443");

  await cluster.restartKubeProxy([apiService("172.30.0.2")]);
  expectHealthy(one);
  one.sh("iptables -I FORWARD -d 172.30.0.0/24 -j REJECT; iptables -I INPUT -i eth0 -p tcp --dport 10250 -j REJECT");
  expectClosed(pods[0], API);
  expectClosed(two, "tcp 172.30.0.1 10250");
  expect(idsOf(toolJson(one, "doctor"))).toEqual(["forward-drop", "port-blocked"]);
  cluster.followFixes();
  expectOpen(pods[0], API);
  expectOpen(two, "tcp 172.30.0.1 10250");
  expectClosed(pods[0], "tcp 172.30.0.254 443");
});

test("Services that break although their rules are there", async () => {
  const cluster = await kubernetesCluster();
  const { one, pods } = cluster;
  await cluster.restartKubeProxy([apiService("172.30.0.1"), dnsService("10.244.1.3")]);
  setSysctl(one, "bridge/bridge-nf-call-iptables", 0);
  expectClosed(pods[0], DNS);
  runFix(cluster, expectProblem(one, "no-br-netfilter", ["to Services"]).fix);
  expectOpen(pods[0], DNS);
  setSysctl(one, "bridge/bridge-nf-call-iptables", 0);
  one.sh("sysctl -p /etc/sysctl.d/zz-flannel.conf");
  expectHealthy(one);

  one.sh("iptables -t nat -F PREROUTING");
  expectClosed(pods[0], API, DNS);
  expectProblem(one, "service-unreachable", ["do not reach kube-proxy's rule", "k8s-app=kube-proxy"]);

  // An endpoint shows that there is a node, of which nothing else is left here.
  await cluster.restartKubeProxy([apiService("172.30.0.1"), dnsService("10.244.3.2")]);
  expectClosed(pods[0], DNS);
  expectProblem(one, "peer-missing", ["10.244.3.2", "kube-system/kube-dns"]);
});

test("Services are not called ok where they cannot be seen", async () => {
  const { one } = await clusterWithPods();
  expectHealthy(one);
  expect(statusOf(toolJson(one, "doctor"), "services")).toBe("not checked");
  expect(toolJson(one, "probe").untried).toEqual([expect.stringContaining("Services")]);
  one.sh("iptables -t mangle -N KUBE-IPTABLES-HINT");
  expectProblem(one, "services-missing", ["KUBE-IPTABLES-HINT"]);
  one.ip("link add cilium_host type veth peer name cilium_net");
  expectHealthy(one);
  expect(tool(one, "doctor").stdout).toMatch(/^services +not checked .*eBPF/m);
});

test("the node's own directions, and the ports that pods really listen on", async () => {
  const running = await clusterWithPods();
  const { one, pods, remote } = running;
  await Promise.all([listen(pods[0], 5432), listen(remote, 8080)]);
  one.sh("iptables -I FORWARD -p udp --dport 5432 -j REJECT");
  expectClosed(remote, "udp 10.244.1.2 5432");
  runFix(running, expectProblem(one, "forward-drop", ["from other nodes", "between pods"]).fix);
  expectOpen(remote, "udp 10.244.1.2 5432");

  one.sh("iptables -A OUTPUT -d 10.244.0.0/16 -m conntrack --ctstate NEW -j REJECT");
  expectClosed(one, "tcp 10.244.1.2 5432", "tcp 10.244.2.2 8080");
  expect(failuresOf(toolJson(one, "probe"))).toEqual(["from-node null", "node-to-peer 10.244.2.0/24"]);
  runFix(running, expectProblem(one, "firewall-drop", ["from the node,", "from the node to other nodes' pods"]).fix);
  expectOpen(one, "tcp 10.244.1.2 5432", "tcp 10.244.2.2 8080");
  expectHealthy(one);
});

test.for([
  "iptables -t nat -I POSTROUTING -s 10.244.0.0/16 -j MASQUERADE",
  "nft 'table ip nat2 { chain out { type nat hook postrouting priority 0; oifname != lo masquerade; }; }'",
])("traffic between pods that passes, but masqueraded: %s", async (damage) => {
  const running = await clusterWithPods();
  const { one, pods, remote } = running;
  await serve(remote);
  one.sh(damage);
  expect(sourceSeen(pods[0], "10.244.2.2")).toBe("10.244.1.0");
  runFix(running, expectWarning(one, "pods-masqueraded").fix);
  expect(sourceSeen(pods[0], "10.244.2.2")).toBe("10.244.1.2");
  expectHealthy(one);
});

test("a table of connections that is nearly full", async () => {
  const { one } = await clusterWithPods({}, 1);
  // The limit is the whole machine's, so this node is shown another.
  one.write("/run/limit", "100\n");
  one.write("/run/count", "95\n");
  one.sh(
    "cd /proc/sys/net/netfilter; mount -n --bind /run/limit nf_conntrack_max; mount -n --bind /run/count nf_conntrack_count",
  );
  expectWarning(one, "conntrack-full", ["95 entries", "nf_conntrack_max=200"]);
});

describe("a network policy that rejects a pod", () => {
  /** kube-router's rules, with its comments, for a pod that admits nobody. */
  const policyFor = (name: string) => {
    const about = (what: string) => `-m comment --comment "rule to ${what} POD name:${name} namespace: shop"`;
    return `-I FORWARD -j KUBE-ROUTER-FORWARD
      -A KUBE-ROUTER-FORWARD -d 10.244.1.3/32 ${about("jump traffic destined to")} -j KUBE-POD-FW-A
      -A KUBE-POD-FW-A -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
      -A KUBE-POD-FW-A ${about("REJECT traffic destined for")} -j REJECT`;
  };

  test("is no finding, unless it was made for the last holder of the address", async () => {
    const { one, pods } = await clusterWithPods();
    await listen(pods[1], 80);
    iptablesRules(one, "iptables-nft", "filter", policyFor("pod2"));
    expectClosed(pods[0], "tcp 10.244.1.3 80");
    expectHealthy(one);
    iptablesRules(one, "iptables-nft", "filter", policyFor("gone"));
    expectWarning(one, "stale-policy", ["shop/gone", "shop/pod2 (10.244.1.3)"]);
  });

  test.for([
    ["a policy of DROP", "iptables -D FORWARD -j FLANNEL-FWD; iptables -P FORWARD DROP"],
    ["a REJECT ahead of the policy's chains", "iptables -I FORWARD -j REJECT"],
  ])("still holds after the fix for %s", async ([, damage]) => {
    const running = await clusterWithPods();
    const { one, pods, remote } = running;
    await Promise.all([...pods.map((pod) => listen(pod, 80))]);
    iptablesRules(one, "iptables-nft", "filter", policyFor("pod2"));
    one.sh(damage);
    expectClosed(remote, "tcp 10.244.1.2 80");
    runFix(running, expectProblem(one, "forward-drop").fix);
    expectHealthy(one);
    expectOpen(remote, "tcp 10.244.1.2 80");
    for (const from of [remote, pods[0]]) expectClosed(from, "tcp 10.244.1.3 80");
  });
});
