// Fetches the outside programs that a task needs into .cache/tools.
import { ensureTools, groupNames } from "./tools/index.ts";

const asked = process.argv.slice(2);
const groups = groupNames.filter((name) => asked.includes(name));

if (groups.length === 0 || groups.length !== new Set(asked).size) {
  console.error(`usage: node scripts/tools.ts <group>...\ngroups: ${groupNames.join(", ")}`);
  process.exit(2);
}

try {
  for (const group of groups) ensureTools(group);
} catch (error) {
  console.error(`tools: ${error instanceof Error ? error.message : String(error)}`);
  process.exit(1);
}
