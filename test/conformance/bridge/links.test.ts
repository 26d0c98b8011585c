import { describe, expect } from "vitest";
import {
  addresses,
  bridgeConfig,
  expectError,
  expectNothingLeft,
  expectReachable,
  expectUnreachable,
  hostVeth,
  layer2Config,
  link,
  linkNames,
  nftRuleset,
  routes,
  sysctl,
  test,
} from "../../support/index.ts";

const portFlags = (node, pod) => hostVeth(node, pod).linkinfo.info_slave_data;

test("ADD makes a bridge and a veth pair, all up", ({ node, pod }) => {
  node.add(pod, bridgeConfig());
  const up = { flags: expect.arrayContaining(["UP", "LOWER_UP"]), mtu: 1500 };
  expect(link(node, "cni0")).toMatchObject({ linkinfo: { info_kind: "bridge" }, promiscuity: 0, txqlen: 1000 });
  expect(link(node, "cni0").flags).toContain("UP");
  expect(link(pod, "eth0")).toMatchObject({ ...up, linkinfo: { info_kind: "veth" }, txqlen: 1000 });
  expect(hostVeth(node, pod)).toMatchObject({
    ...up,
    master: "cni0",
    ifname: expect.stringMatching(/^veth[0-9a-f]{8}$/),
  });
  expect(portFlags(node, pod)).toMatchObject({ hairpin: false, isolated: false });
  expect(link(pod, "lo").flags).not.toContain("UP");
});

test("a pod cannot give the node a route by router advertisement", ({ node, pod }) => {
  node.add(pod, bridgeConfig());
  expect(sysctl(node, "net/ipv6/conf/cni0/accept_ra")).toBe("0");
  expect(sysctl(node, `net/ipv6/conf/${hostVeth(node, pod).ifname}/accept_ra`)).toBe("0");
});

test("CNI_IFNAME and the bridge option name the links", ({ node, pod }) => {
  const result = node.add(pod, bridgeConfig({ bridge: "fifteen.letters" }), { ifname: "fifteen.letters" });
  expect(result.interfaces.map((entry) => entry.name)).toEqual([
    "fifteen.letters",
    expect.any(String),
    "fifteen.letters",
  ]);
  expect(hostVeth(node, pod, "fifteen.letters").master).toBe("fifteen.letters");
  expect(sysctl(node, "net/ipv6/conf/fifteen.letters/accept_ra")).toBe("0");
});

describe("an existing bridge", () => {
  test("is brought up, and keeps its MAC and the MTU that someone gave it", ({ node, pod }) => {
    node.ip("link add cni0 type bridge", "link set cni0 mtu 1400");
    const { address } = link(node, "cni0");
    node.add(pod, bridgeConfig({ mtu: 1450 }));
    expect(link(node, "cni0")).toMatchObject({ address, mtu: 1400 });
    expectReachable(pod, "10.1.0.1");
  });

  test("has to be a bridge", ({ node, pod }) => {
    node.ip("link add cni0 type veth peer name other");
    expect(node.fails("ADD", pod, bridgeConfig()).text).toContain('"cni0" already exists but is not a bridge');
    expectNothingLeft(node, pod);
  });
});

test("the bridge's MAC stays while ports come and go, so that pods' neighbour entries stay true", ({ node }) => {
  const [first, second] = node.pods(2);
  const { mac } = node.add(first, bridgeConfig()).interfaces[0];
  node.ip("link add low address 02:00:00:00:00:01 master cni0 type veth peer name other");
  expect(node.add(second, bridgeConfig()).interfaces[0].mac).toBe(mac);
  node.del(first, bridgeConfig());
  expect(link(node, "cni0").address).toBe(mac);
});

test("mtu applies to both ends and a new bridge, and bounds packets", ({ node, pod }) => {
  node.add(pod, bridgeConfig({ mtu: 1400 }));
  expect([link(pod, "eth0").mtu, hostVeth(node, pod).mtu, link(node, "cni0").mtu]).toEqual([1400, 1400, 1400]);
  expectReachable(pod, "10.1.0.1", "-Mdo", "-s1372");
  expectUnreachable(pod, "10.1.0.1", "-Mdo", "-s1373");
});

test("an mtu too small for IPv6 is fine for an IPv4 pod", ({ node, pod }) => {
  node.add(pod, bridgeConfig({ mtu: 1000 }));
  expectReachable(pod, "10.1.0.1", "-Mdo", "-s972");
});

test("promiscMode turns promiscuous mode on, and nothing turns it off", ({ node }) => {
  node.add(node.pod(), bridgeConfig());
  node.add(node.pod(), bridgeConfig({ promiscMode: true }));
  expect(link(node, "cni0").flags).toContain("PROMISC");
  node.add(node.pod(), bridgeConfig());
  expect(link(node, "cni0").flags).toContain("PROMISC");
});

test("hairpinMode and portIsolation set the port's flags", ({ node }) => {
  const [hairpin, isolated] = node.pods(2);
  node.add(hairpin, bridgeConfig({ hairpinMode: true }));
  node.add(isolated, bridgeConfig({ portIsolation: true }));
  expect(portFlags(node, hairpin)).toMatchObject({ hairpin: true, isolated: false });
  expect(portFlags(node, isolated)).toMatchObject({ hairpin: false, isolated: true });
});

describe("without IPAM", () => {
  test.for([undefined, {}, { type: "" }])("ipam %j gives a link and nothing of layer 3", (ipam, { node, pod }) => {
    const result = node.add(pod, layer2Config({ ipam, isGateway: true, ipMasq: true }));
    expect(Object.keys(result).sort()).toEqual(["cniVersion", "interfaces"]);
    expect([...addresses(pod), ...addresses(node, "cni0"), ...routes(pod)]).toEqual([]);
    expect(nftRuleset(node)).toBe("");
  });

  test("pods that bring their own addresses reach each other", ({ node }) => {
    const pods = node.pods(2);
    for (const [index, pod] of pods.entries()) {
      node.add(pod, layer2Config());
      pod.ip(`address add 198.51.100.${index + 1}/24 dev eth0`);
    }
    expectReachable(pods[0], "198.51.100.2");
    node.del(pods[0], layer2Config());
    expectNothingLeft(node, pods[0]);
  });

  test("disableContainerInterface leaves the pod's end down", ({ node, pod }) => {
    node.add(pod, layer2Config({ disableContainerInterface: true }));
    expect(link(pod, "eth0").flags).not.toContain("UP");
    expect(hostVeth(node, pod)).toMatchObject({ master: "cni0", flags: expect.arrayContaining(["UP"]) });
  });
});

describe("the pod's MAC", () => {
  const mac = (last) => `02:00:00:00:00:0${last}`;
  const inArgs = { args: { cni: { mac: mac(2) } } };

  test.for([
    ["CNI_ARGS", {}, mac(1)],
    ["args, which beats CNI_ARGS", inArgs, mac(2)],
    ["runtimeConfig, which beats both", { ...inArgs, runtimeConfig: { mac: mac(3) } }, mac(3)],
  ] as const)("comes from %s", ([, options, expected], { node, pod }) => {
    const result = node.add(pod, bridgeConfig(options), { args: `MAC=${mac(1)}` });
    expect([result.interfaces[2].mac, link(pod, "eth0").address]).toEqual([expected, expected]);
  });

  test("does not come from a top-level mac", ({ node, pod }) => {
    node.add(pod, bridgeConfig({ mac: mac(1) }));
    expect(link(pod, "eth0").address).not.toBe(mac(1));
  });

  test.for(["02:AB:00:00:00:0c", "02-ab-00-00-00-0C", "02ab.0000.000c"])("may be written %s", (text, { node, pod }) => {
    expect(node.add(pod, bridgeConfig({ runtimeConfig: { mac: text } })).interfaces[2].mac).toBe("02:ab:00:00:00:0c");
  });
});

test.for([
  [{ hairpinMode: true, promiscMode: true }, "cannot set hairpin mode and promiscuous mode at the same time"],
  [{ disableContainerInterface: true }, "cannot use IPAM when DisableContainerInterface flag is set"],
  [{ ipMasq: true, ipMasqBackend: "pf" }, 'unknown ipmasq backend "pf"'],
  [{ runtimeConfig: { mac: "02:00:00" } }, "02:00:00"],
  [{ runtimeConfig: { mac: "01:00:5e:00:00:01" } }, "01:00:5e:00:00:01"],
  [{ vlan: 4095 }, /vlan.*4094/i],
  [{ vlanTrunk: [{ id: 0 }] }, /trunk.*id/i],
  [{ vlanTrunk: [{ minID: 9, maxID: 8 }] }, "minID is greater than maxID"],
  [{ vlanTrunk: [{ minID: 9 }] }, "maxID is missing"],
  [{ vlanTrunk: [{ maxID: 9 }] }, "minID is missing"],
] as const)("%j is refused before any link is made", ([options, phrase], { node, pod }) => {
  expectError(node.fails("ADD", pod, bridgeConfig(options)), 7, phrase);
  expect(linkNames(node)).toEqual(["lo"]);
});

test("ADD does not wait for a bridge that was made by hand, whose state stays unknown", ({ node }) => {
  node.ip("link add cni0 up type bridge");
  // On one core the kernel gets no chance to see the bridge lose its carrier before it is back.
  const cpu = /Cpus_allowed_list:\s*(\d+)/.exec(node.sh("cat /proc/self/status"))![1];
  const wrapper = [
    "taskset",
    "-c",
    cpu,
    "strace",
    "-A",
    "-o",
    "/run/trace",
    "--seccomp-bpf",
    "-f",
    "-e",
    "trace=poll,ppoll",
  ];
  for (const pod of node.pods(3)) node.add(pod, bridgeConfig(), { wrapper, tools: true });
  expect(node.read("/run/trace")).toContain("poll(");
  expect(node.read("/run/trace")).not.toContain("Timeout");
});
