// What version 1 of each stored format holds for one masqueraded dual-stack pod. Nodes keep these across upgrades, so
// never edit them: a new format gets a new file, and the tests that read this one stay.

export const ID = "3f1c9a7be2d04856";
export const POD_ARGS = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0";
export const ADDRESSES = ["10.244.1.2", "fd00:10:244:1::2"];

export const VETH_MAC = "fe:b1:1a:fc:f2:80";
/** In the order that they are tried. */
export const VETH_NAMES = ["veth54cc79d5", "veth626937cd", "veth649e4506"];
export const ALIAS = "flannelette/1 masquerade 10.244.1.2/24,fd00:10:244:1::2/64 cbr0 3f1c9a7be2d04856 eth0";

export const RULESET = `table ip flannelette {
	set pods-10.244.1.0/24 {
		type ipv4_addr
		elements = { 10.244.1.2 comment "b11afcf280 54f8385aba cbr0 eth0 3f1c9a7be2d04856" }
	}

	chain pods-10.244.1.0/24 {
		type nat hook postrouting priority 120; policy accept;
		ip saddr @pods-10.244.1.0/24 ip daddr != 10.244.1.0/24 ip daddr != 224.0.0.0/4 masquerade
	}
}
table ip6 flannelette {
	set pods-fd00_10_244_1__/64 {
		type ipv6_addr
		elements = { fd00:10:244:1::2 comment "b11afcf280 54f8385aba cbr0 eth0 3f1c9a7be2d04856" }
	}

	chain pods-fd00_10_244_1__/64 {
		type nat hook postrouting priority 120; policy accept;
		ip6 saddr @pods-fd00_10_244_1__/64 ip6 daddr != fd00:10:244:1::/64 ip6 daddr != ff00::/8 masquerade
	}
}
`;

export const SAVED_LINE_FILE = "/var/lib/cni/flannel/.flannelette/3f1c9a7be2d04856";
export const SAVED_LINE =
  '{"version":1,"container":"3f1c9a7be2d04856","interface":"eth0","checksum":2585070978,"config":' +
  '{"cniVersion":"1.0.0","hairpinMode":true,"ipMasq":true,"ipam":{"ranges":[[{"subnet":"10.244.1.0/24"}],' +
  '[{"subnet":"fd00:10:244:1::/64"}]],"routes":[{"dst":"10.244.0.0/16"},{"dst":"fd00:10:244::/56"}],' +
  '"type":"host-local"},"isDefaultGateway":true,"isGateway":true,"mtu":1450,"name":"cbr0","type":"bridge"}}\n';

export const RECORD_FILE = "/var/lib/cni/networks/.flannelette/cbr0/attachments/3f1c9a7be2d04856:eth0";
export const record = ({ boot, hostNamespace, veth, files }) =>
  '{"version":1,"kind":"bridge","container":"3f1c9a7be2d04856","interface":"eth0","pod":"shop/web-0",' +
  `"boot":"${boot}","hostNamespace":${hostNamespace},"veth":${veth},"leases":` +
  `[{"address":"10.244.1.2","file":"${files[0]}"},{"address":"fd00:10:244:1::2","file":"${files[1]}"}]}\n`;
/** Releases after 0.2.0 add the host name, a mark in /run, and a name on the veth for each address. */
export const recordWithHostName = (facts) => record(facts).replace('"veth":', `"hostName":"${facts.hostName}","veth":`);
export const HOST_MARKS = "/run/flannelette/hosts";
export const ALTERNATIVE_NAMES = ["flannelette-10.244.1.2", "flannelette-fd00:10:244:1::2"];
export const HOST_LOCAL_RECORD =
  '{"version":1,"kind":"host-local","container":"3f1c9a7be2d04856","interface":"eth0","pod":"shop/web-0",' +
  '"boot":"","hostNamespace":0,"veth":0,"leases":[]}\n';

export const CLAIM_FILE = "/var/lib/cni/networks/.flannelette/.subnets/10.244.1.0_24";
export const CLAIM = "flannelette subnet 1 cbr0\n";

/** The index is only a cache, so all that is fixed is where it states its version. */
export const INDEX_FILE = "/var/lib/cni/networks/.flannelette/cbr0/index";
export const INDEX_FORMAT = { offset: 4, text: "flannelette index 1\n" };
