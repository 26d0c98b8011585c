// A route, as configs and results give it.
import type { Address } from "./address.ts";
import type { Prefix } from "./prefix.ts";

/** Zero means unset, except in `table` and `scope`, where it is a value. */
export interface Route {
  readonly dst: Prefix;
  readonly gw: Address | undefined;
  readonly mtu: number;
  readonly advmss: number;
  readonly priority: number;
  readonly table: number | undefined;
  readonly scope: number | undefined;
}

export function plainRoute(dst: Prefix, gw: Address | undefined): Route {
  return { dst, gw, mtu: 0, advmss: 0, priority: 0, table: undefined, scope: undefined };
}
