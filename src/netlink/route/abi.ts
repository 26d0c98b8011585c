// The constants of rtnetlink that we use, under the kernel's names. A test compares them with its headers.

// sys/socket.h
export const AF_UNSPEC = 0;
export const AF_INET = 2;
export const AF_BRIDGE = 7;
export const AF_INET6 = 10;

// linux/rtnetlink.h
export const RTM_NEWLINK = 16;
export const RTM_DELLINK = 17;
export const RTM_GETLINK = 18;
export const RTM_SETLINK = 19;
export const RTM_NEWADDR = 20;
export const RTM_DELADDR = 21;
export const RTM_GETADDR = 22;
export const RTM_NEWROUTE = 24;
export const RTM_DELROUTE = 25;
export const RTM_GETROUTE = 26;
export const RTM_NEWNEIGH = 28;
export const RTM_DELNEIGH = 29;
export const RTM_GETNEIGH = 30;
export const RTM_GETRULE = 34;
export const RTM_NEWQDISC = 36;
export const RTM_DELQDISC = 37;
export const RTM_GETQDISC = 38;
export const RTM_NEWTFILTER = 44;
export const RTM_DELTFILTER = 45;
export const RTM_GETTFILTER = 46;
export const RTM_GETNSID = 90;
export const RTM_NEWLINKPROP = 108;
export const RTM_DELLINKPROP = 109;
export const RTMGRP_LINK = 0x1;
export const RTMGRP_IPV6_IFADDR = 0x100;
export const RTEXT_FILTER_SKIP_STATS = 8;
export const RTN_UNICAST = 1;
export const RTN_LOCAL = 2;
export const RTN_BLACKHOLE = 6;
export const RTN_UNREACHABLE = 7;
export const RTN_PROHIBIT = 8;
export const RTN_THROW = 9;
export const RTM_F_LOOKUP_TABLE = 0x1000;
export const RTNH_F_ONLINK = 4;
export const RTPROT_KERNEL = 2;
export const RTPROT_BOOT = 3;
export const RTPROT_RA = 9;
export const RT_SCOPE_UNIVERSE = 0;
export const RT_SCOPE_LINK = 253;
export const RT_SCOPE_NOWHERE = 255;
export const RT_TABLE_MAIN = 254;
export const RT_TABLE_LOCAL = 255;
export const RTA_DST = 1;
export const RTA_SRC = 2;
export const RTA_IIF = 3;
export const RTA_OIF = 4;
export const RTA_GATEWAY = 5;
export const RTA_PRIORITY = 6;
export const RTA_PREFSRC = 7;
export const RTA_METRICS = 8; // nested: RTAX_*
export const RTA_MULTIPATH = 9; // struct rtnexthop, each followed by its RTA_*
export const RTA_TABLE = 15;
export const RTA_MARK = 16;
export const RTAX_MTU = 2;
export const RTAX_ADVMSS = 8;
export const TCA_KIND = 1;
export const TCA_OPTIONS = 2;

// linux/if.h
export const IFF_UP = 0x1;
export const IFF_PROMISC = 0x100;
export const IFF_NOARP = 0x80;
export const IFF_LOWER_UP = 0x10000;
export const IF_OPER_UNKNOWN = 0;
export const IF_OPER_UP = 6;

// linux/if_link.h
export const IFLA_ADDRESS = 1;
export const IFLA_IFNAME = 3;
export const IFLA_MTU = 4;
export const IFLA_LINK = 5; // u32: index of a veth's peer, in the peer's namespace
export const IFLA_MASTER = 10;
export const IFLA_TXQLEN = 13;
export const IFLA_OPERSTATE = 16;
export const IFLA_LINKINFO = 18; // nested: IFLA_INFO_*
export const IFLA_IFALIAS = 20;
export const IFLA_AF_SPEC = 26;
export const IFLA_GROUP = 27;
export const IFLA_NET_NS_FD = 28;
export const IFLA_EXT_MASK = 29;
export const IFLA_NUM_TX_QUEUES = 31;
export const IFLA_NUM_RX_QUEUES = 32;
export const IFLA_LINK_NETNSID = 37;
export const IFLA_PROP_LIST = 52; // nested: IFLA_ALT_IFNAME
export const IFLA_ALT_IFNAME = 53;
export const IFLA_INET_CONF = 1; // nested: IPV4_DEVCONF_*
export const IFLA_INFO_KIND = 1;
export const IFLA_INFO_DATA = 2;
export const IFLA_INFO_SLAVE_KIND = 4;
export const IFLA_INFO_SLAVE_DATA = 5;
export const IFLA_BR_STP_STATE = 5;
export const IFLA_BR_VLAN_FILTERING = 7;
export const IFLA_BR_VLAN_DEFAULT_PVID = 39;
export const IFLA_BRPORT_STATE = 1;
export const IFLA_BRPORT_MODE = 4; // u8: hairpin
export const IFLA_BRPORT_ISOLATED = 33;
export const IFLA_VXLAN_ID = 1;
export const IFLA_VXLAN_LINK = 3;
export const IFLA_VXLAN_LOCAL = 4;
export const IFLA_VXLAN_LEARNING = 7;
export const IFLA_VXLAN_PORT = 15; // network order
export const IFLA_VXLAN_LOCAL6 = 17;
export const IFLA_VXLAN_GBP = 23; // a flag

// linux/if_tunnel.h
export const IFLA_IPTUN_LINK = 1;
export const IFLA_IPTUN_LOCAL = 2;
export const IFLA_IPTUN_REMOTE = 3;
export const IFLA_IPTUN_PMTUDISC = 10;

// linux/neighbour.h
export const NDA_DST = 1;
export const NDA_LLADDR = 2;
export const NDA_PORT = 6; // network order
export const NDA_VNI = 7;
export const NDA_IFINDEX = 8;
export const NTF_SELF = 0x2;
export const NUD_PERMANENT = 0x80;

// linux/fib_rules.h
export const FRA_DST = 1;
export const FRA_SRC = 2;
export const FRA_IIFNAME = 3;
export const FRA_PRIORITY = 6;
export const FRA_FWMARK = 10;
export const FRA_SUPPRESS_PREFIXLEN = 14;
export const FRA_TABLE = 15;
export const FRA_FWMASK = 16;
export const FRA_OIFNAME = 17;
export const FR_ACT_TO_TBL = 1;
export const FIB_RULE_INVERT = 0x2;

// linux/ip.h
export const IPV4_DEVCONF_ARP_NOTIFY = 22;

// linux/veth.h
export const VETH_INFO_PEER = 1; // struct ifinfomsg, then IFLA_*

// linux/if_bridge.h
export const BR_STATE_FORWARDING = 3;
export const IFLA_BRIDGE_VLAN_INFO = 2;
export const BRIDGE_VLAN_INFO_PVID = 2;
export const BRIDGE_VLAN_INFO_UNTAGGED = 4;
export const BRIDGE_VLAN_INFO_RANGE_BEGIN = 8;
export const BRIDGE_VLAN_INFO_RANGE_END = 16;

// linux/if_addr.h
export const IFA_ADDRESS = 1;
export const IFA_LOCAL = 2;
export const IFA_BROADCAST = 4;
export const IFA_TARGET_NETNSID = 10;
export const IFA_F_NODAD = 0x02;
export const IFA_F_DADFAILED = 0x08;
export const IFA_F_TENTATIVE = 0x40;

// linux/net_namespace.h
export const NETNSA_NSID = 1;
export const NETNSA_FD = 3;

// linux/pkt_sched.h
export const TC_H_ROOT = 0xffffffff;
export const TC_H_INGRESS = 0xfffffff1;
export const TC_H_MIN_INGRESS = 0xfff2;
export const TC_H_MIN_EGRESS = 0xfff3;
export const TCA_TBF_PARMS = 1; // struct tc_tbf_qopt
export const TCA_TBF_RATE64 = 4;
export const TCA_TBF_BURST = 6; // u32: bytes

// linux/pkt_cls.h
export const TC_ACT_UNSPEC = -1;
export const TC_ACT_SHOT = 2;
export const TCA_BPF_OPS_LEN = 4;
export const TCA_BPF_OPS = 5; // an array of struct sock_filter
export const TCA_BPF_FLAGS = 8;
export const TCA_BPF_FLAG_ACT_DIRECT = 1;
export const TC_ACT_STOLEN = 4;
export const TC_U32_TERMINAL = 1;
export const TCA_U32_CLASSID = 1;
export const TCA_U32_SEL = 5; // struct tc_u32_sel, then its keys
export const TCA_U32_ACT = 7; // nested: each action, with its position as the type
export const TCA_ACT_KIND = 1;
export const TCA_ACT_OPTIONS = 2;

// linux/tc_act/tc_mirred.h
export const TCA_MIRRED_PARMS = 2; // struct tc_mirred
export const TCA_EGRESS_REDIR = 1;

// linux/if_ether.h
export const ETH_P_ALL = 0x0003;
export const ETH_P_IP = 0x0800;
export const ETH_HLEN = 14;
