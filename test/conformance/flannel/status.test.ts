import { expect } from "vitest";
import { CNI_PATH, expectError, flannelConfig, IPV4, linkNames, SUBNET_FILE, test } from "../../support/index.ts";

const CONFIG = flannelConfig({}, { cniVersion: "1.1.0" });
const status = (node) => node.cni("STATUS", undefined, CONFIG);

test("STATUS follows subnet.env", ({ node }) => {
  node.remove(SUBNET_FILE);
  expectError(status(node).error, 50, "open /run/flannel/subnet.env: no such file or directory");
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "nonsense" });
  expectError(status(node).error, 50, "FLANNEL_SUBNET");
  node.writeSubnetEnv(IPV4);
  expect(status(node).status).toBe(0);
});

test("STATUS needs no other plugin and makes no link", ({ node }) => {
  expect(node.list(CNI_PATH)).toEqual([]);
  expect(status(node).status).toBe(0);
  expect(linkNames(node)).toEqual(["lo"]);
});

test("a full range is only a warning, since a failed STATUS would evict healthy pods", ({ node, pod }) => {
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.1.1/30" });
  node.add(pod, CONFIG);
  expect(status(node)).toMatchObject({ status: 0, stdout: "", stderr: expect.stringContaining("10.244.1.") });
});
