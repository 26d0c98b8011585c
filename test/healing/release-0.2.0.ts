// What release 0.2.0 stored for the pod of host-port-records.ts, apart from its record, which is version 1 there. Nodes keep
// these across upgrades, so never edit them.

/** The host ports, as elements of maps in our own tables. */
export const RULESET = `table ip flannelette {
	map hostip-address {
		type ipv4_addr . inet_proto . inet_service : ipv4_addr
		elements = { 127.0.0.1 . udp . 5353 comment "b11afcf280 54f8385aba veth54cc79d5 cbr0 eth0 3f1c9a7be2d04856" : 10.244.1.2 }
	}

	map hostip-port {
		type ipv4_addr . inet_proto . inet_service : inet_service
		elements = { 127.0.0.1 . udp . 5353 : 53 }
	}

	set hostip-snat-13-10.244.1.0/24 {
		type ipv4_addr . inet_proto . inet_service
		elements = { 127.0.0.1 . udp . 5353 }
	}

	map hostport-address {
		type inet_proto . inet_service : ipv4_addr
		elements = { tcp . 8080 comment "b11afcf280 54f8385aba veth54cc79d5 cbr0 eth0 3f1c9a7be2d04856" : 10.244.1.2 }
	}

	map hostport-port {
		type inet_proto . inet_service : inet_service
		elements = { tcp . 8080 : 80 }
	}

	set hostport-snat-13-10.244.1.0/24 {
		type inet_proto . inet_service
		elements = { tcp . 8080 }
	}

	chain hostport-snat-13-10.244.1.0/24 {
		ip saddr 10.244.1.0/24 meta mark set meta mark | 0x00002000
		ip saddr 127.0.0.0/8 meta mark set meta mark | 0x00002000
	}

	chain hostport-masquerade-13 {
		type nat hook postrouting priority srcnat - 5; policy accept;
		meta mark & 0x00002000 != 0x00000000 masquerade
	}

	chain hostports {
		ip daddr . meta l4proto . th dport @hostip-snat-13-10.244.1.0/24 jump hostport-snat-13-10.244.1.0/24
		dnat to ip daddr . meta l4proto . th dport map @hostip-address:ip daddr . meta l4proto . th dport map @hostip-port
		meta l4proto . th dport @hostport-snat-13-10.244.1.0/24 jump hostport-snat-13-10.244.1.0/24
		dnat to meta l4proto . th dport map @hostport-address:meta l4proto . th dport map @hostport-port
	}

	chain hostport-prerouting {
		type nat hook prerouting priority dstnat + 5; policy accept;
		ip daddr != 127.0.0.0/8 fib daddr type local jump hostports
	}

	chain hostport-output {
		type nat hook output priority -95; policy accept;
		fib daddr type local jump hostports
	}

	chain localnet-guard {
		type filter hook input priority filter - 5; policy accept;
		ip daddr 127.0.0.0/8 iif != "lo" ct state ! established,related ct status ! dnat drop
	}
}
table ip6 flannelette {
	map hostip-address {
		type ipv6_addr . inet_proto . inet_service : ipv6_addr
	}

	map hostip-port {
		type ipv6_addr . inet_proto . inet_service : inet_service
	}

	set hostip-snat-13-fd00_10_244_1__/64 {
		type ipv6_addr . inet_proto . inet_service
	}

	map hostport-address {
		type inet_proto . inet_service : ipv6_addr
		elements = { tcp . 8080 comment "b11afcf280 54f8385aba veth54cc79d5 cbr0 eth0 3f1c9a7be2d04856" : fd00:10:244:1::2 }
	}

	map hostport-port {
		type inet_proto . inet_service : inet_service
		elements = { tcp . 8080 : 80 }
	}

	set hostport-snat-13-fd00_10_244_1__/64 {
		type inet_proto . inet_service
		elements = { tcp . 8080 }
	}

	chain hostport-snat-13-fd00_10_244_1__/64 {
		ip6 saddr fd00:10:244:1::/64 meta mark set meta mark | 0x00002000
	}

	chain hostport-masquerade-13 {
		type nat hook postrouting priority srcnat - 5; policy accept;
		meta mark & 0x00002000 != 0x00000000 masquerade
	}

	chain hostports {
		ip6 daddr . meta l4proto . th dport @hostip-snat-13-fd00_10_244_1__/64 jump hostport-snat-13-fd00_10_244_1__/64
		dnat to ip6 daddr . meta l4proto . th dport map @hostip-address:ip6 daddr . meta l4proto . th dport map @hostip-port
		meta l4proto . th dport @hostport-snat-13-fd00_10_244_1__/64 jump hostport-snat-13-fd00_10_244_1__/64
		dnat to meta l4proto . th dport map @hostport-address:meta l4proto . th dport map @hostport-port
	}

	chain hostport-prerouting {
		type nat hook prerouting priority dstnat + 5; policy accept;
		ip6 daddr != ::1 fib daddr type local jump hostports
	}

	chain hostport-output {
		type nat hook output priority -95; policy accept;
		ip6 daddr != ::1 fib daddr type local jump hostports
	}
}
`;

export const ledgerFile = ({ hostNamespace }) => `/run/flannelette/portmap/.ledger-${hostNamespace}`;

/** The handles are those that the kernel gives on a new node. */
export const ledger = ({ boot }) =>
  `1 ${boot}\n` +
  " 0000000000000001 4:hostport-snat-13-10.244.1.0/24#0000000d 4:hostport-snat-13-10.244.1.0/24#0000000e" +
  " 4:hostport-masquerade-13#0000000f 4:hostports#00000010 4:hostports#00000011 4:hostports#00000012" +
  " 4:hostports#00000013 4:hostport-prerouting#00000014 4:hostport-output#00000015 4:localnet-guard#00000016" +
  " 0000000000000002 6:hostport-snat-13-fd00_10_244_1__/64#0000000c 6:hostport-masquerade-13#0000000d" +
  " 6:hostports#0000000e 6:hostports#0000000f 6:hostports#00000010 6:hostports#00000011" +
  " 6:hostport-prerouting#00000012 6:hostport-output#00000013" +
  "\nsettled\n127.0.0.1\n";

export const IFB_NAME = "bwpa6698c19624a";
export const ifbAlias = ({ veth }) => `flannelette-ifb/1 ${veth} 54f8385aba b11afcf280 cbr0 3f1c9a7be2d04856 eth0`;
