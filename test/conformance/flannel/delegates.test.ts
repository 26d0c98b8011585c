import { describe, expect } from "vitest";
import {
  addresses,
  addressesOf,
  bridgeConfig,
  CNI_PATH,
  expectError,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  keeping,
  link,
  linkNames,
  needsKernel,
  rangeSets,
  routes,
  SAVED_CONFIGS,
  scriptedPlugin,
  SUBNET_FILE,
  test,
  UPSTREAM_PLUGINS,
} from "../../support/index.ts";
import { expectDelegateOnUplink } from "./uplink-delegate.ts";

const ADDRESS = { address: "10.7.0.5/24", gateway: "10.7.0.1" };
const REFUSAL = { code: 77, msg: "out of widgets", details: "order more" };

describe("Debian's plugins", () => {
  test("ptp works as the delegate, with our host-local as its IPAM", ({ node }) => {
    node.installUpstream("ptp");
    node.installOurs("host-local");
    const config = flannelConfig({}, { delegate: { type: "ptp" } });
    const [first, second] = node.pods(2);
    expect(addressesOf(node.add(first, config))).toEqual(["10.244.1.2"]);
    node.add(second, config);
    expect(link(node, "cni0")).toBeUndefined();
    expect(link(first, "eth0").mtu).toBe(1450);
    expectReachable(first, "10.244.1.3");
    node.del(first, config, { tools: true });
    expectNothingLeft(node, first);
  });

  test("macvlan works as the delegate", ({ node, skip }) => {
    needsKernel(node, skip, "macvlan");
    expectDelegateOnUplink(node, "macvlan");
  });

  test("static works as the IPAM, and a missing gateway is filled in", ({ node, pod }) => {
    node.installUpstream("static");
    const ipam = { type: "static", addresses: [{ address: "10.7.0.5/24" }], dns: { domain: "static.example" } };
    const config = bridgeConfig({ ipam, isDefaultGateway: true, ipMasq: true });
    const result = node.add(pod, config);
    expect(result).toMatchObject({ ips: [{ interface: 2, ...ADDRESS }], dns: ipam.dns });
    expectReachable(pod, ADDRESS.gateway);
    node.check(pod, config, result);
    node.del(pod, config, { netns: "" });
    expectNothingLeft(node, pod);
  });

  test.for(["0.2.0", "0.4.0", "1.0.0"])("bridge at %s runs our host-local as its IPAM", (cniVersion, { node, pod }) => {
    node.installOurs("host-local");
    const config = bridgeConfig({ cniVersion }, { ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") });
    const upstream = { from: UPSTREAM_PLUGINS, args: "IgnoreUnknown=1;IP=10.1.0.9" };
    const result = node.add(pod, config, upstream);
    expect(addresses(pod)).toEqual(["10.1.0.9/24", "fd00:1::2/64"]);
    if (cniVersion !== "0.2.0") node.check(pod, config, result, upstream);
    expectError(node.fails("ADD", node.pod(), config, upstream), 11, "10.1.0.9 is not available");
    node.del(pod, config, upstream);
    expectNothingLeft(node, pod);
  });
});

describe.for([
  { role: "delegate", config: flannelConfig({}, { cniVersion: "1.1.0", delegate: { type: "other" } }) },
  { role: "IPAM plugin of flannel", config: flannelConfig({}, { cniVersion: "1.1.0", ipam: { type: "other" } }) },
  { role: "IPAM plugin of bridge", config: bridgeConfig({ cniVersion: "1.1.0" }, { type: "other" }) },
])("another $role", ({ config }) => {
  function install(node, directory?) {
    const plugin = scriptedPlugin(node, "other", directory);
    plugin.answers({ cniVersion: "1.1.0", ips: [ADDRESS] });
    return plugin;
  }

  test("is sent every verb, with the caller's environment", ({ node, pod }) => {
    const plugin = install(node);
    const args = "IgnoreUnknown=1;K8S_POD_NAME=web";
    const result = node.add(pod, config, { args });
    expect(result.ips).toMatchObject([ADDRESS]);
    node.check(pod, config, result, { args });
    node.succeeds("STATUS", undefined, config);
    node.succeeds("GC", undefined, keeping(config, [pod]));
    node.del(pod, config, { args });

    const aboutThePod = { id: pod.id, netns: pod.netns, ifname: "eth0", args, path: CNI_PATH };
    expect(plugin.calls()).toMatchObject([
      { verb: "ADD", ...aboutThePod, config: { name: config.name } },
      { verb: "CHECK", ...aboutThePod, config: { prevResult: result } },
      { verb: "STATUS", config: { name: config.name } },
      { verb: "GC", config: { "cni.dev/valid-attachments": [{ containerID: pod.id, ifname: "eth0" }] } },
      { verb: "DEL", ...aboutThePod },
    ]);
    expectNothingLeft(node, pod);
  });

  test("has its ADD error passed up unchanged", ({ node, pod }) => {
    install(node).refuses("ADD", REFUSAL);
    expect(node.fails("ADD", pod, config)).toMatchObject(REFUSAL);
    expect(linkNames(pod)).toEqual(["lo"]);
    node.del(pod, config);
    expectNothingLeft(node, pod);
  });

  test("has its CHECK, STATUS and GC errors passed up unchanged", ({ node, pod }) => {
    const plugin = install(node);
    const prevResult = node.add(pod, config);
    for (const verb of ["CHECK", "STATUS", "GC"]) plugin.refuses(verb, REFUSAL);
    expect(node.fails("CHECK", pod, { ...config, prevResult })).toMatchObject(REFUSAL);
    expect(node.fails("STATUS", undefined, config)).toMatchObject(REFUSAL);
    expect(node.fails("GC", undefined, keeping(config, [pod]))).toMatchObject(REFUSAL);
  });

  test("gets the same DEL again after failing it", ({ node, pod }) => {
    const plugin = install(node);
    node.add(pod, config);
    plugin.refuses("DEL", REFUSAL);
    expect(node.fails("DEL", pod, config)).toMatchObject(REFUSAL);
    plugin.on("DEL", "exit 0");
    node.del(pod, config);
    const [, failed, retried] = plugin.calls();
    expect(retried).toEqual(failed);
    expectNothingLeft(node, pod);
  });

  test("that dies without a word gives a coded error", ({ node, pod }) => {
    install(node).on("ADD", "exit 3");
    expectError(node.fails("ADD", pod, config), 5, "netplugin failed", "other");
  });

  test("is the first regular file of its name in CNI_PATH", ({ node, pod }) => {
    node.write("/opt/a/other/placeholder", "");
    const [first, shadowed] = [install(node, "/opt/b"), install(node, "/opt/c")];
    node.add(pod, config, { env: { CNI_PATH: "/opt/absent:/opt/a:/opt/b:/opt/c" } });
    expect([first.verbs(), shadowed.verbs()]).toEqual([["ADD"], []]);
  });

  test("is named when it is missing", ({ node, pod }) => {
    expectError(node.fails("ADD", pod, config), 7, `failed to find plugin "other" in path [${CNI_PATH}]`);
    expectError(node.fails("STATUS", undefined, config), 50, 'failed to find plugin "other"');
    expect(linkNames(pod)).toEqual(["lo"]);
  });
});

describe("a delegate such as Calico in Canal", () => {
  const delegate = { type: "calico", policy: { type: "k8s" }, kubernetes: { kubeconfig: "/etc/cni/net.d/calico" } };
  const config = flannelConfig({}, { delegate });

  test("gets the saved bytes on ADD and DEL, with no isGateway", ({ node, pod }) => {
    const calico = scriptedPlugin(node, "calico");
    calico.answers({ cniVersion: "1.0.0", ips: [ADDRESS] });
    node.add(pod, config);
    const saved = node.read(`${SAVED_CONFIGS}/${pod.id}`);
    expect(JSON.parse(saved)).toEqual({
      ...delegate,
      cniVersion: "1.0.0",
      name: "cbr0",
      ipMasq: false,
      mtu: 1450,
      ipam: expect.any(Object),
    });

    node.remove(SUBNET_FILE);
    node.del(pod, flannelConfig());
    expect(calico.calls().map((call) => call.stdin)).toEqual([saved, saved]);
    expect(linkNames(node)).toEqual(["lo"]);
  });

  test("may leave the version out of its result", ({ node, pod }) => {
    scriptedPlugin(node, "calico").answers({ ips: [ADDRESS], unknown: 1 });
    expect(node.add(pod, config)).toEqual({ cniVersion: "1.0.0", ips: [ADDRESS] });
  });

  test("gets an input larger than a pipe holds, and its stderr reaches the runtime", ({ node, pod }) => {
    const calico = scriptedPlugin(node, "calico");
    calico.on("ADD", `echo 'a warning' >&2; echo '${JSON.stringify({ ips: [ADDRESS] })}'`);
    const runtimeConfig = { annotations: { note: "x".repeat(250_000) } };
    expect(node.cni("ADD", pod, { ...config, runtimeConfig })).toMatchObject({ status: 0, stderr: "a warning\n" });
    expect(calico.calls()[0].config.runtimeConfig).toEqual(runtimeConfig);
  });

  test("may not be named by a path", ({ node, pod }) => {
    const calico = scriptedPlugin(node, "calico");
    expectError(node.fails("ADD", pod, flannelConfig({ type: "../bin/calico" })), 7, "invalid plugin name");
    expect(calico.verbs()).toEqual([]);
  });
});

describe("another IPAM plugin", () => {
  const config = bridgeConfig({ unknownToBridge: { kept: true } }, { type: "other" });

  test("gets bridge's whole input", ({ node, pod }) => {
    const ipam = scriptedPlugin(node, "other");
    ipam.answers({ cniVersion: "1.0.0", ips: [ADDRESS] });
    node.add(pod, config);
    expect(ipam.calls()[0].config).toEqual(config);
  });

  test("may give a single address with no subnet around it", ({ node, pod }) => {
    scriptedPlugin(node, "other").answers({ cniVersion: "1.0.0", ips: [{ address: "10.7.0.5/32" }] });
    const routed = { ...config, isGateway: false };
    node.check(pod, routed, node.add(pod, routed));
    expect(addresses(pod)).toEqual(["10.7.0.5/32"]);
  });

  test("may answer in the shape of 0.2.0", ({ node, pod }) => {
    const ip4 = { ip: ADDRESS.address, gateway: ADDRESS.gateway, routes: [{ dst: "10.9.0.0/16" }] };
    scriptedPlugin(node, "other").answers({ cniVersion: "0.2.0", ip4 });
    expect(node.add(pod, config)).toMatchObject({ cniVersion: "1.0.0", ips: [ADDRESS], routes: ip4.routes });
    expect(routes(pod)).toEqual(["10.9.0.0/16 via 10.7.0.1"]);
  });

  test.for([
    ["holds no address", {}, "IPAM plugin returned missing IP config"],
    [
      "cannot be applied",
      { ips: [ADDRESS], routes: [{ dst: "10.9.0.0/16", gw: "203.0.113.1" }] },
      "failed to add route",
    ],
  ] as const)("is sent DEL when its result %s", ([, result, phrase], { node, pod }) => {
    const ipam = scriptedPlugin(node, "other");
    ipam.answers({ cniVersion: "1.0.0", ...result });
    expect(node.fails("ADD", pod, config).text).toContain(phrase);
    expect(ipam.verbs()).toEqual(["ADD", "DEL"]);
    expectNothingLeft(node, pod);
  });
});
