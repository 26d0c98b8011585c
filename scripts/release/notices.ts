// The licences of what the programs and the image hold.
import type { Architecture } from "./binaries.ts";
import type { Component } from "./components.ts";

const RULE = "=".repeat(100);

function titleOf({ description, version, holders }: Component): string {
  return `${description} (${version}), in ${holders.join(" and ")}`;
}

export function thirdPartyNotices(architecture: Architecture, components: readonly Component[]): string {
  return [
    `flannelette is under the Apache License 2.0: see LICENSE. Its ${architecture} programs and image also hold the work of others:\n`,
    ...components.map((component) => `  - ${titleOf(component)}`),
    ...components.map((component) => `\n${RULE}\n${titleOf(component)}\n${RULE}\n\n${component.notice.trimEnd()}`),
    "",
  ].join("\n");
}
