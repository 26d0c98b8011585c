import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";

const NOTHING_OF_THE_BUILDER = ["--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX"];

/** A tar archive that depends only on the names, the contents and which files are executable. */
export function tar(directory: string, names: readonly string[]): Buffer {
  const options = ["--create", "--format=ustar", "--sort=name", ...NOTHING_OF_THE_BUILDER];
  return execFileSync("tar", [...options, "--file=-", "--", ...names], { cwd: directory, maxBuffer: 1 << 30 });
}

export function sha256(bytes: Buffer): string {
  return createHash("sha256").update(bytes).digest("hex");
}
