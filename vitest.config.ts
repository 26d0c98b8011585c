// One build:      npx vitest run --project sanitize test/conformance/bridge/check.test.ts
// Another binary: FLANNELETTE_BINARY=/path/to/flannel npx vitest run --project release
import { defineConfig } from "vitest/config";
import { projects, SETTINGS } from "./test/suites.ts";

export default defineConfig({ test: { ...SETTINGS, projects: projects({ isSoak: false }) } });
