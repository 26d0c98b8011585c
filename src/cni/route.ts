import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import { type Json, jsonNumber, jsonObject, jsonString } from "../json/value.ts";
import { type Field, UINT32_MAX } from "./config-field.ts";

/** A route in a config or a result. Zero means unset, except for `table` and `scope`, where it is reported. */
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

export function parseRoute(field: Field): Route {
  const table = field.get("table");
  const scope = field.get("scope");
  return {
    dst: field.get("dst").prefix(),
    gw: field.get("gw").address(),
    mtu: field.get("mtu").integer(0, 65535),
    advmss: field.get("advmss").integer(0, 65535),
    priority: field.get("priority").integer(0, UINT32_MAX),
    table: table.isPresent() ? table.integer(0, UINT32_MAX) : undefined,
    scope: scope.isPresent() ? scope.integer(0, 255) : undefined,
  };
}

export function parseRoutes(field: Field): Route[] {
  const routes: Route[] = [];
  field.forEachItem((item) => void routes.push(parseRoute(item)));
  return routes;
}

export function routeJson(route: Route): Json {
  const { gw, table, scope } = route;
  const json = jsonObject().add("dst", jsonString(route.dst.text));
  if (gw !== undefined) json.add("gw", jsonString(gw.text));
  if (route.mtu !== 0) json.add("mtu", jsonNumber(route.mtu));
  if (route.advmss !== 0) json.add("advmss", jsonNumber(route.advmss));
  if (route.priority !== 0) json.add("priority", jsonNumber(route.priority));
  if (table !== undefined) json.add("table", jsonNumber(table));
  if (scope !== undefined) json.add("scope", jsonNumber(scope));
  return json;
}
