import { expect } from "vitest";
import {
  addresses,
  bridgeConfig,
  expectError,
  expectNothingLeft,
  expectReachable,
  expectUnreachable,
  hostVeth,
  keeping,
  kernelHas,
  layer2Config,
  link,
  needsKernel,
  rangeSets,
  test,
} from "../../support/index.ts";

const FILTERING = "bridge VLAN filtering";

/** The VLANs of a pod's port, as `bridge vlan show` words them. */
function vlans(node, pod) {
  const [port] = JSON.parse(node.must(["bridge", "-j", "vlan", "show", "dev", hostVeth(node, pod).ifname]));
  return port.vlans.map(({ vlan, flags = [] }) => [vlan, ...flags].join(" "));
}
const native = (id) => `${id} PVID Egress Untagged`;

test.for([
  [{ vlan: 100 }, [native(100)]],
  [{ vlan: 100, preserveDefaultVlan: true }, ["1 Egress Untagged", native(100)]],
  [{ vlanTrunk: [{ id: 7 }, { minID: 6, maxID: 8 }, { id: 4094 }] }, [native(1), "6", "7", "8", "4094"]],
  [{ vlanTrunk: [{ id: 7, minID: 20, maxID: 21 }], vlan: 100 }, ["7", "20", "21", native(100)]],
  [{ vlanTrunk: [] }, [native(1)]],
] as const)("%j makes a filtering bridge and sets the port's VLANs", ([options, expected], { node, pod, skip }) => {
  needsKernel(node, skip, FILTERING);
  const config = layer2Config(options);
  const result = node.add(pod, config);
  expect(link(node, "cni0").linkinfo.info_data.vlan_filtering).toBe(1);
  expect(vlans(node, pod)).toEqual(expected);
  node.check(pod, config, result);
  node.del(pod, config);
  expectNothingLeft(node, pod);
});

test("a trunk may carry every VLAN", ({ node, pod, skip }) => {
  needsKernel(node, skip, FILTERING);
  node.add(pod, layer2Config({ vlanTrunk: [{ minID: 2, maxID: 4094 }] }));
  expect(vlans(node, pod)).toHaveLength(4094);
});

test("an existing bridge is not switched to filtering", ({ node, pod, skip }) => {
  needsKernel(node, skip, FILTERING);
  node.ip("link add cni0 type bridge");
  node.add(pod, layer2Config({ vlan: 100 }));
  expect(link(node, "cni0").linkinfo.info_data.vlan_filtering).toBe(0);
});

test("pods reach only those on their own VLAN", ({ node, skip }) => {
  needsKernel(node, skip, FILTERING);
  const pods = [100, 100, 200].map((vlan) => {
    const pod = node.pod();
    node.add(pod, bridgeConfig({ vlan, isGateway: false }));
    return pod;
  });
  expectReachable(pods[0], "10.1.0.3");
  expectUnreachable(pods[0], "10.1.0.4");
});

test("a trunk passes the tagged frames of its VLANs and no others", ({ node, pod, skip }) => {
  needsKernel(node, skip, FILTERING);
  needsKernel(node, skip, "802.1Q");
  node.add(pod, layer2Config({ vlanTrunk: [{ id: 10 }] }));
  for (const vlan of [10, 20]) {
    node.add(
      node.pod(),
      bridgeConfig({ name: `net${vlan}`, vlan, isGateway: false }, { ranges: rangeSets(`10.${vlan}.0.0/24`) }),
    );
    pod.ip(
      `link add link eth0 name tag${vlan} up type vlan id ${vlan}`,
      `address add 10.${vlan}.0.9/24 dev tag${vlan}`,
    );
  }
  expectReachable(pod, "10.10.0.2");
  expectUnreachable(pod, "10.20.0.2");
});

test("a VLAN's gateway sits on an interface of its own, which its pods share", ({ node, skip }) => {
  needsKernel(node, skip, FILTERING);
  const config = bridgeConfig({ vlan: 100, mtu: 1400 }, { ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") });
  const pods = node.pods(2);
  for (const pod of pods) {
    const result = node.add(pod, config);
    expect(result.interfaces[3]).toEqual({ name: "cni0.100", mac: link(node, "cni0.100").address });
    expectReachable(pod, "10.1.0.1");
    expectReachable(pod, "fd00:1::1");
    node.check(pod, config, result);
  }
  expect(link(node, "cni0.100")).toMatchObject({ mtu: 1400, linkinfo: { info_kind: "veth" } });
  expect(addresses(node, "cni0")).toEqual([]);

  node.succeeds("GC", undefined, keeping(config, []));
  for (const pod of pods) expectNothingLeft(node, pod);
  expect(addresses(node, "cni0.100")).toEqual(["10.1.0.1/24", "fd00:1::1/64"]);
});

test("a VLAN is granted or refused whole, as the kernel allows", ({ node, pod }) => {
  const { error } = node.cni("ADD", pod, bridgeConfig({ vlan: 100 }));
  if (kernelHas(node, FILTERING)) {
    expect(vlans(node, pod)).toEqual([native(100)]);
  } else {
    expectError(error, 7, /vlan/i, /not supported/i);
    expectNothingLeft(node, pod);
  }
});
