// containerd as the kubelet drives it. Unless a test says otherwise, every plugin is our file, and can run no program.
import { expect, test } from "vitest";
import { DUAL_STACK, hostVeths, ifbName, IPV4, leases, outside, qdiscs, UPLINK } from "../support/index.ts";
import { startContainerd } from "./support/containerd.ts";
import { podAddresses, removePod, runPod, stopPod } from "./support/cri.ts";
import { PAGE } from "./support/image.ts";
import { expectNoPods, fetchPage, installStockNetwork } from "./support/network.ts";
import { newSandbox } from "./support/sandbox.ts";

async function nodeWith(subnet, variation: Parameters<typeof installStockNetwork>[1] = {}) {
  const sandbox = await newSandbox({ subnet });
  installStockNetwork(sandbox.node, variation);
  startContainerd(sandbox, { withIptables: variation.upstream });
  return sandbox.node;
}

const VARIATIONS = [{ cniVersion: "0.3.1" }, { cniVersion: "1.0.0" }, { cniVersion: "0.3.1", upstream: true }];

test.for(VARIATIONS)("a pod is reached by address and by host port with %j", async (variation) => {
  const node = await nodeWith(DUAL_STACK, variation);
  const world = outside(node);

  const id = await runPod(node, { name: "web", hostPort: 8080 });

  const addresses = await podAddresses(node, id);
  expect(addresses).toEqual(["10.244.1.2", "fd00:10:244:1::2"]);
  for (const address of addresses) expect(fetchPage(node, address)).toBe(PAGE);
  for (const address of [UPLINK.v4, UPLINK.v6]) expect(fetchPage(world, address, 8080)).toBe(PAGE);

  // Each of these sends a DEL, the later ones with no namespace.
  await stopPod(node, id);
  expectNoPods(node, addresses);
  await stopPod(node, id);
  await removePod(node, id);
  expectNoPods(node, addresses);
});

test("pods started together get different addresses, and masquerade leaves with them", async () => {
  const node = await nodeWith({ ...IPV4, FLANNEL_IPMASQ: false });

  const ids = await Promise.all(["a", "b", "c", "d", "e", "f"].map((name) => runPod(node, { name })));

  const addresses = (await Promise.all(ids.map((id) => podAddresses(node, id)))).flat();
  expect(leases(node)).toEqual(Object.fromEntries(ids.map((id, i) => [addresses[i], `${id}\r\neth0`])));
  expect(new Set(addresses).size).toBe(ids.length);
  for (const address of addresses) expect(fetchPage(node, address)).toBe(PAGE);

  await Promise.all(ids.map((id) => removePod(node, id)));
  expectNoPods(node, addresses);
});

test("a pod's error names the missing subnet.env, and the next pod starts once it is there", async () => {
  const node = await nodeWith(null);

  await expect(runPod(node, { name: "early" })).rejects.toThrow(
    /plugin type="flannel" failed \(add\).*open \/run\/flannel\/subnet.env: no such file or directory/,
  );
  expectNoPods(node, []);

  node.writeSubnetEnv(IPV4);
  expect(await podAddresses(node, await runPod(node, { name: "early" }))).toEqual(["10.244.1.2"]);
});

test("capabilities that containerd spells in capitals pass through, and annotations limit bandwidth", async () => {
  const capabilities = { portMappings: true, bandwidth: true, dns: true, "io.kubernetes.cri.pod-annotations": true };
  const node = await nodeWith(IPV4, { flannel: { capabilities }, bandwidth: true });
  const annotations = {
    "kubernetes.io/ingress-bandwidth": "10M",
    "kubernetes.io/egress-bandwidth": "20M",
    "example.com/large": "é".repeat(100_000),
  };

  const id = await runPod(node, { name: "web", hostPort: 8080, annotations });

  expect(fetchPage(outside(node), UPLINK.v4, 8080)).toBe(PAGE);
  expect(node.must(["tc", "qdisc", "show", "dev", hostVeths(node)[0].ifname])).toMatch(/tbf .* rate 10Mbit/);
  expect(qdiscs(node, ifbName({ id }))).toEqual([expect.stringMatching(/tbf .* rate 20Mbit/)]);
  await removePod(node, id);
  expectNoPods(node, ["10.244.1.2"]);
});
