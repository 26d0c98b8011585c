// The record of one dual-stack pod's host ports, in each version that a release has written. Nodes keep these across
// upgrades, so never edit them: a new version gets a new sample, and the tests that read these stay.

export const ID = "3f1c9a7be2d04856";
export const FILE = "/run/flannelette/portmap/b11afcf280";

export const MAPPINGS = [
  { hostPort: 8080, containerPort: 80, protocol: "tcp" },
  { hostPort: 5353, containerPort: 53, protocol: "udp", hostIP: "127.0.0.1" },
];

/** Release 0.2.0 wrote this for MAPPINGS. */
export const version1 = ({ boot, hostNamespace, veth, addedAt }) =>
  `{"version":1,"boot":"${boot}","hostNamespace":${hostNamespace},"network":"cbr0","container":"3f1c9a7be2d04856",` +
  `"interface":"eth0","netns":"/run/netns/web","veth":${veth},"vethName":"veth54cc79d5",` +
  '"addresses":["10.244.1.2/24","fd00:10:244:1::2/64"],"masquerade":"local","markBit":13,"namesBackend":false,' +
  `"addedAt":${addedAt},"closing":false,"mappings":["tcp 8080 80 *","udp 5353 53 127.0.0.1"]}\n`;

export const version2 = ({ boot, hostNamespace, veth, addedAt }) =>
  `{"version":2,"boot":"${boot}","hostNamespace":${hostNamespace},"network":"cbr0","container":"3f1c9a7be2d04856",` +
  `"interface":"eth0","veth":${veth},"addresses":["10.244.1.2/24","fd00:10:244:1::2/64"],"masquerade":"local",` +
  '"markBit":13,"markChain":"","backend":"automatic","conditionsV4":[],"conditionsV6":[],' +
  `"addedAt":${addedAt},"closing":false,"mappings":"tcp 8080 80 * 1,udp 5353 53 127.0.0.1 1"}\n`;

/** With this many more, the mappings are stored as runs. */
export const RUN = Array.from({ length: 3000 }, (_, n) => ({
  hostPort: 9000 + n,
  containerPort: 9000 + n,
  protocol: "udp",
}));
export const OPTIONS = { masqAll: true, markMasqBit: 5, conditionsV4: ["!", "-s", "192.0.2.0/24"] };

export const version2WithOptions = ({ boot, hostNamespace, veth, addedAt }) =>
  `{"version":2,"boot":"${boot}","hostNamespace":${hostNamespace},"network":"cbr0","container":"3f1c9a7be2d04856",` +
  `"interface":"eth0","veth":${veth},"addresses":["10.244.1.2/24","fd00:10:244:1::2/64"],"masquerade":"all",` +
  '"markBit":5,"markChain":"","backend":"iptables","conditionsV4":["!","-s","192.0.2.0/24"],"conditionsV6":[],' +
  `"addedAt":${addedAt},"closing":false,"mappings":"udp 5353 53 127.0.0.1 1,tcp 8080 80 * 1,udp 9000 9000 * 3000"}\n`;
