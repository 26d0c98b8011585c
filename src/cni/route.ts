// Reading and writing the routes of a config or a result.
import { UINT32_MAX } from "../ip/digits.ts";
import type { Route } from "../ip/route.ts";
import { type Json, jsonNumber, jsonObject, jsonString } from "../json/value.ts";
import type { Field } from "./config-field.ts";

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
