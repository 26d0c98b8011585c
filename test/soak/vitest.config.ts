// Every test of `npm test`, at full size: all steps of the sweeps, all of conformance on each build, long random runs.
// FLANNELETTE_SEED=<number> picks other cases.
import { defineConfig } from "vitest/config";
import { projects, SETTINGS } from "../suites.ts";

export default defineConfig({ test: { ...SETTINGS, reporters: ["verbose"], projects: projects({ isSoak: true }) } });
