// The licences of what is linked in.
import type { Architecture } from "./binaries.ts";
import type { Component } from "./components.ts";

const RULE = "=".repeat(100);

function titleOf({ description, version, programs }: Component): string {
  return `${description} (${version}), in ${programs.join(" and ")}`;
}

export function thirdPartyNotices(architecture: Architecture, components: readonly Component[]): string {
  return [
    `flannelette is under the Apache License 2.0: see LICENSE. Its ${architecture} programs also hold the work of others:\n`,
    ...components.map((component) => `  - ${titleOf(component)}`),
    ...components.map((component) => `\n${RULE}\n${titleOf(component)}\n${RULE}\n\n${component.notice.trimEnd()}`),
    "",
  ].join("\n");
}
