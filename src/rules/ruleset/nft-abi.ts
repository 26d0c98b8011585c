// The constants that only the reading of other programs' rules needs, under the kernel's names.

// linux/netfilter.h
export const NF_ACCEPT = 1;
export const NF_INET_FORWARD = 2;

// linux/netfilter/nf_tables.h
export const NFTA_TABLE_FLAGS = 2;
export const NFT_TABLE_F_DORMANT = 1;
export const NFTA_CHAIN_POLICY = 5;
export const NFT_GOTO = -4;
export const NFT_META_OIFNAME = 7;
export const NFT_META_IIF = 4;
export const NFT_META_OIF = 5;
export const NFT_META_NFPROTO = 15;
export const NFTA_LOOKUP_DREG = 3;
export const NFTA_CT_KEY = 2;
export const NFT_CT_STATE = 0;

// linux/netfilter/nf_tables_compat.h
export const NFTA_MATCH_NAME = 1;
export const NFTA_MATCH_INFO = 3;
export const NFTA_TARGET_NAME = 1;

// linux/netfilter/xt_conntrack.h
export const XT_CONNTRACK_STATE = 1;
export const XT_CONNTRACK_STATE_ALIAS = 0x2000;
