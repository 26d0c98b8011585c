import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** A directory that `using` removes. */
export function scratchDirectory() {
  return mkdtempDisposableSync(join(tmpdir(), "flannelette-test-"));
}
