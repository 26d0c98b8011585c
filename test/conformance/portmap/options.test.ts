// Options that are refused.
import { expect } from "vitest";
import { expectError, hostPortState, nftRuleset, portmapConfig, tcp, test } from "../../support/index.ts";

const RESULT = { cniVersion: "1.0.0", ips: [{ address: "10.244.1.2/24" }] };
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
  [{ runtimeConfig: { portMappings: Array(20001).fill(tcp(1)) } }, "too many port mappings: 20001", "at most 20000"],
  [{ conditionsV4: ["-s", "10.0.0.0/8\n-F"] }, 'a condition cannot hold "\\n"', "conditionsV4[1]"],
  [{ conditionsV6: ["ip6", "saddr", "::1\rcounter"] }, 'a condition cannot hold "\\r"', "conditionsV6[2]"],
  [{ conditionsV4: ["counter;", "flush ruleset"] }, 'a condition cannot hold ";"', "conditionsV4[0]"],
  [{ conditionsV4: ["counter", "#"] }, 'a condition cannot hold "#"', "conditionsV4[1]"],
  [{ externalSetMarkChain: "X -j ACCEPT" }, 'invalid chain name "X -j ACCEPT"', "externalSetMarkChain"],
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
