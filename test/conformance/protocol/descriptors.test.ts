// What another program gets from us: its three streams, and nothing else.
import { expect } from "vitest";
import { bridgeConfig, flannelConfig, scriptedPlugin, test } from "../../support/index.ts";

/** ls inherits what the script has, except the shell's own copies, and adds one descriptor: the directory. */
const LIST_DESCRIPTORS = "/bin/ls -l /proc/self/fd >>/run/descriptors";

const beyondStreams = (listing: string) => listing.match(/(?<= )(?![012] )\d+ -> .*(?<!\/fd)$/gm) ?? [];

/** Whatever started the tests may have left descriptors open, which every command then has. */
function inherited(node): string[] {
  const listing = node.read("/run/descriptors");
  expect(listing).toContain(" 2 -> ");
  const ofTheCaller: string[] = beyondStreams(node.sh("ls -l /proc/self/fd"));
  return beyondStreams(listing).filter((entry) => !ofTheCaller.includes(entry));
}

test.for([
  ["an IPAM plugin", flannelConfig({}, { ipam: { type: "other" }, logFile: "/run/log" })],
  ["a delegate", flannelConfig({ type: "other" })],
] as const)("%s inherits no descriptor", ([, config], { node, pod }) => {
  const other = scriptedPlugin(node, "other");
  other.on("ADD", `${LIST_DESCRIPTORS}; echo '{"cniVersion":"1.0.0","ips":[{"address":"10.244.1.9/24"}]}'`);
  other.on("DEL", LIST_DESCRIPTORS);
  node.add(pod, config);
  node.del(pod, config);
  expect(inherited(node)).toEqual([]);
});

test("iptables inherits no descriptor, and not the config as its stdin", ({ node, pod }) => {
  // Each program lists its descriptors, and notes what its stdin holds.
  const script = `#!/bin/sh\n${LIST_DESCRIPTORS}\n/bin/cat >>/run/given\n`;
  node.useFirewall("iptables-legacy");
  node.sh("iptables-legacy -t nat -N KUBE-SERVICES");
  for (const verb of ["save", "restore"]) node.write(`/run/alternatives/iptables-legacy-${verb}`, script, 0o755);
  node.add(pod, bridgeConfig({ ipMasq: true }));
  expect(inherited(node)).toEqual([]);
  expect(node.read("/run/descriptors")).toContain(" 0 -> /dev/null");
  expect(node.read("/run/given")).toMatch(/^\*nat\n(-[NA] .*\n)+COMMIT\n$/);
});

test("a delegate may print more than a megabyte", ({ node, pod }) => {
  scriptedPlugin(node, "other").on("ADD", `printf '{"cniVersion":"1.0.0",%3000000s"dns":{"domain":"x"}}'`);
  expect(node.add(pod, flannelConfig({ type: "other" })).dns).toEqual({ domain: "x" });
});
