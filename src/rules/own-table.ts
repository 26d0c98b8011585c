// The nftables tables that hold our masquerade and our host ports.
import type { Family } from "../ip/address.ts";
import { ipTable, type Table } from "../netlink/nftables/table.ts";

export const TABLE_NAME = "flannelette";

/** Returns our table for a family. Each has its own, because an inet table cannot do NAT before Linux 5.2. */
export function ownTable(family: Family): Table {
  return ipTable(family, TABLE_NAME);
}
