// Options that are refused, and those that go to upstream's plugin.
import { expect } from "vitest";
import {
  CNI_PATH,
  expectError,
  hostPortState,
  nftRuleset,
  OUR_PLUGINS,
  portmapConfig,
  publish,
  scriptedPlugin,
  tcp,
  test,
} from "../../support/index.ts";

const RESULT = { cniVersion: "1.0.0", ips: [{ address: "10.244.1.2/24" }] };
const KEPT = "portmap.before-flannelette";
const mapping = (fields: object) => ({ runtimeConfig: { portMappings: [tcp(1), { ...tcp(2), ...fields }] } });

const REFUSED: [object, string, string][] = [
  [mapping({ hostPort: 0 }), "Invalid host port number: 0", "portMappings[1].hostPort"],
  [mapping({ hostPort: 65536 }), "Invalid host port number: 65536", "from 1 to 65535"],
  [mapping({ hostPort: "80" }), "portMappings[1].hostPort must be an integer", 'the string "80"'],
  [mapping({ containerPort: -1 }), "Invalid container port number: -1", "portMappings[1].containerPort"],
  [mapping({ protocol: "icmp" }), 'unknown protocol "icmp"', "portMappings[1].protocol"],
  [mapping({ protocol: undefined }), 'unknown protocol ""', '"tcp", "udp" or "sctp"'],
  [mapping({ hostIP: "localhost" }), "invalid IP address: localhost", "portMappings[1].hostIP"],
  [{ runtimeConfig: { portMappings: tcp(1) } }, "runtimeConfig.portMappings must be a list", "an object"],
  [{ runtimeConfig: { portMappings: Array(16001).fill({}) } }, "too many port mappings: 16001", "at most 16000"],
  [{ markMasqBit: 32 }, "MasqMarkBit must be between 0 and 31", "markMasqBit"],
  [{ markMasqBit: 1, externalSetMarkChain: "X" }, "Cannot specify externalSetMarkChain and markMasqBit", "remove"],
  [{ snat: "false" }, "snat must be true or false", "the string"],
  [{ backend: "ipvs" }, 'unrecognized backend "ipvs"', "backend: "],
  [
    { backend: "nftables", conditionsV4: ["-s", "10.0.0.0/8"], externalSetMarkChain: "X" },
    "nftables backend was requested but configuration contains iptables-specific options",
    "[externalSetMarkChain conditionsV4]",
  ],
];

test("a bad option is named before anything changes, and fails no DEL", ({ node, pod }) => {
  for (const [options, ...phrases] of REFUSED) {
    const config = portmapConfig([tcp(1)], RESULT, options);
    expectError(node.fails("ADD", pod, config), 7, "failed to parse config: ", ...phrases);
    node.del(pod, config);
  }
  expectError(node.fails("ADD", pod, portmapConfig([])), 7, "must be called as chained plugin");
  expectError(node.fails("CHECK", pod, portmapConfig([])), 7, "Required prevResult missing");
  expectError(node.fails("ADD", pod, portmapConfig([], { ips: 1 })), 7, "could not parse prevResult");
  node.del(pod, portmapConfig([tcp(1)], { ips: 1 }));
  expect(nftRuleset(node)).toBe("");
  expect(hostPortState(node)).toEqual([]);
});

const FOR_UPSTREAM = {
  conditionsV4: ["!", "-s", "192.0.2.0/24"],
  conditionsV6: ["ip6", "saddr", "fd00::/8"],
  externalSetMarkChain: "KUBE-MARK-MASQ",
  backend: "iptables",
};

test("an option that needs upstream's plugin fails by name if that is missing, or is ours", ({ node, pod }) => {
  for (const [key, value] of Object.entries(FOR_UPSTREAM)) {
    const config = portmapConfig([tcp(1)], RESULT, { [key]: value });
    expectError(node.fails("ADD", pod, config), 7, `${key} needs upstream's portmap`, KEPT);
    node.add(pod, portmapConfig([], RESULT, { [key]: value }));
  }
  node.must(["ln", "-s", `${OUR_PLUGINS}/portmap`, `${CNI_PATH}/${KEPT}`]);
  expectError(
    node.fails("ADD", pod, portmapConfig([tcp(1)], RESULT, { backend: "iptables" })),
    7,
    "backend needs upstream's",
  );
  expect(nftRuleset(node)).toBe("");
});

test("the kept plugin gets such a call whole, under the name portmap", ({ node, pod }) => {
  const kept = scriptedPlugin(node, KEPT);
  kept.on("ADD", 'echo "${0##*/}" >/run/name');
  const plain = publish(node, pod, [tcp(1)], { conditionsV4: [], backend: "nftables" });
  expect(kept.verbs()).toEqual([]);

  const config = portmapConfig([tcp(1)], plain.prevResult, { conditionsV4: FOR_UPSTREAM.conditionsV4 });
  expect(node.add(pod, config, { args: "A=b" })).toEqual(plain.prevResult);
  expect(kept.calls()).toMatchObject([{ verb: "ADD", id: pod.id, args: "A=b", stdin: JSON.stringify(config) }]);
  expect(node.read("/run/name")).toBe("portmap\n");
  expect(hostPortState(node), "the port with no condition").toEqual([]);

  kept.refuses("CHECK", { code: 999, msg: "chain missing" });
  expectError(node.fails("CHECK", pod, config), 999, "chain missing");
});
