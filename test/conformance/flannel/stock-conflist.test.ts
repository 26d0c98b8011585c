import { readFileSync } from "node:fs";
import { expect } from "vitest";
import {
  CHECKOUT,
  cnitool,
  expectNoConnection,
  expectReachable,
  filesUnder,
  hostVeths,
  IPV4,
  leases,
  OUTSIDE,
  outside,
  SAVED_CONFIGS,
  serve,
  sourceSeen,
  test,
  UPLINK,
  writeConflist,
} from "../../support/index.ts";

const stock = JSON.parse(readFileSync(`${CHECKOUT}/conf-examples/stock.conflist`, "utf8"));

test.for(["0.3.1", "1.0.0"])(
  "cnitool runs the stock conflist at %s, host port included",
  async (cniVersion, { node, pod }) => {
    node.installOurs("flannel");
    node.installUpstream("portmap");
    writeConflist(node, { ...stock, cniVersion });
    const world = outside(node);
    const mapping = { capabilities: { portMappings: [{ hostPort: 8080, containerPort: 80, protocol: "tcp" }] } };

    expect(cnitool(node, "add", "cbr0", pod, mapping)).toMatchObject({
      cniVersion,
      ips: [{ address: "10.244.1.2/24" }],
    });
    await serve(pod);
    expect(sourceSeen(world, UPLINK.v4, 8080)).toBe(OUTSIDE.v4);
    // Debian's portmap cannot CHECK an IPv4-only pod that has mappings, so none are passed.
    if (cniVersion !== "0.3.1") cnitool(node, "check", "cbr0", pod);

    cnitool(node, "del", "cbr0", pod, mapping);
    expectNoConnection(world, UPLINK.v4, 8080);
    expect(leases(node)).toEqual({});
    expect(hostVeths(node)).toEqual([]);
    expect(filesUnder(node, SAVED_CONFIGS)).toEqual([]);
  },
);

test("cnitool attaches pods with no other plugin in CNI_PATH and nothing on PATH", ({ node }) => {
  node.installOurs("flannel");
  node.writeSubnetEnv({ ...IPV4, FLANNEL_IPMASQ: false });
  writeConflist(node, { ...stock, cniVersion: "1.0.0", plugins: [stock.plugins[0]] });
  const pods = node.pods(2);
  const forEveryPod = (verb) => pods.forEach((pod) => cnitool(node, verb, "cbr0", pod, { env: { PATH: "" } }));

  forEveryPod("add");
  expectReachable(pods[0], "10.244.1.3");
  forEveryPod("check");
  forEveryPod("del");
  expect(leases(node)).toEqual({});
  expect(hostVeths(node)).toEqual([]);
});
