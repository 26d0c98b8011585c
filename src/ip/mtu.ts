// The sizes that Linux accepts as the MTU of an Ethernet link.
export const MIN_MTU = 68;
export const MAX_MTU = 65535;

/** Below this, the kernel turns IPv6 off on the link. */
export const IPV6_MIN_MTU = 1280;
