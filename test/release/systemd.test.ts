// The unit file. No systemd runs here: its own parser checks the file, and the daemon runs with the unit's settings.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { CHECKOUT, link, newNode, SUBNET_FILE, waitUntil } from "../support/index.ts";

const UNIT = readFileSync(join(CHECKOUT, "deploy/systemd/flanneld.service"), "utf8");
const DAEMON = join(CHECKOUT, "dist/flanneld");

const setting = (name: string) => new RegExp(`^${name}=(.*)$`, "m").exec(UNIT)![1];

test("systemd accepts the unit, and would refuse a misspelt one", async () => {
  const node = await newNode();
  const verify = (unit: string) => {
    node.write("/run/unit/flanneld.service", unit.replace(setting("ExecStart"), DAEMON));
    const { stdout, stderr } = node.run(["systemd-analyze", "verify", "/run/unit/flanneld.service"]);
    return stdout + stderr;
  };

  expect(verify(UNIT)).toBe("");
  expect(verify(UNIT.replace("ProtectHome", "ProtectHouse"))).toContain("ProtectHouse");
});

test("with only the unit's capabilities and variables, the daemon makes its device, rules and subnet.env", async () => {
  const node = await newNode({ subnet: null });
  node.ip("link add eth0 up type veth peer name cable", "link set cable up", "address add 192.168.1.11/24 dev eth0");
  node.write("/run/net-conf.json", '{"Network":"10.244.0.0/16","Backend":{"Type":"vxlan"}}');
  node.write("/run/nodes", "pi-1 192.168.1.11 10.244.1.0/24\n");
  const capabilities = setting("CapabilityBoundingSet").toLowerCase().replaceAll("cap_", "+").replaceAll(" ", ",");
  const variables = [setting("Environment"), "FLANNELETTE_NODES_FILE=/run/nodes", "NODE_NAME=pi-1"];

  const confined = ["setpriv", "--no-new-privs", `--bounding-set=-all,${capabilities}`];
  const daemon = node.start([...confined, "env", ...variables, DAEMON, "--net-config-path=/run/net-conf.json"]);
  onTestFinished(() => void daemon.kill());

  waitUntil("subnet.env is written", () => node.exists(SUBNET_FILE), 120_000);
  expect(node.read(SUBNET_FILE)).toContain("FLANNEL_IPMASQ=true");
  expect(link(node, "flannel.1").mtu).toBe(1450);
  waitUntil("it masquerades", () => node.sh("iptables-save; nft list ruleset").includes("flannel"), 120_000);
});
